import { hash } from 'node:crypto';

/** SHA-256, in hex, of values as JSON. Object keys count in the order given. */
export function digest(...values: unknown[]): string {
  return hash('sha256', JSON.stringify(values));
}

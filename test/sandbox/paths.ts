import { join } from 'node:path';

/** An absolute path, from one that is relative to the repository. */
export function repoPath(...parts: string[]): string {
  return join(import.meta.dirname, '../..', ...parts);
}

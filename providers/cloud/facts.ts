import type { Endpoint } from '../../src/kube/access.ts';
import { endpointOf } from '../../src/kube/kubeconfig-entries.ts';
import { unreadable } from './calls.ts';

const LONGEST_MESSAGE = 512;

/** Holds what a cloud says of an address and its CA (base64 of PEM) to the rules for a kubeconfig. */
export function checkedEndpoint(service: string, server: string, caData?: string): Endpoint {
  try {
    return endpointOf({ server, 'certificate-authority-data': caData });
  } catch {
    throw unreadable(service);
  }
}

/** A cloud's reasons for a phase as one bounded line, the same in whatever order they came. */
export function summarize(issues: { code?: unknown; message?: unknown }[]): string | undefined {
  const lines = issues.map(({ code, message }) => [code, message].filter((part) => part && typeof part === 'string'));
  const text = lines
    .map((parts) => parts.join(': '))
    .filter(Boolean)
    .sort()
    .join('; ');
  return text.replace(/[\s\p{C}]+/gu, ' ').slice(0, LONGEST_MESSAGE) || undefined;
}

import { hasStatus, TransportError } from '../kube/errors.ts';
import { messageOf } from '../runtime/errors.ts';

/** An error's message, with a mend where the layers below know none. */
export function explain(error: unknown): string {
  if (hasStatus(error, 401)) {
    return 'the credential is refused (401): sign in to the hub again, or for a cluster see "mooring check NAME"';
  }
  return error instanceof TransportError ? `${error.message}: check the address and the network` : messageOf(error);
}

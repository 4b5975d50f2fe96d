import { ProviderError } from '../api/provider.ts';
import { type ApiError, hasStatus } from '../kube/errors.ts';

/** The mend for a request that the hub's RBAC refused. The hub's own words name the verb, resource and namespace. */
export function missingRight(error: unknown): string | undefined {
  if (!hasStatus(error, 403) || !/ cannot \w+ resource /.test(error.message)) return undefined;
  return `${error.message}: add that verb to the operator's RBAC`;
}

/** Rethrows an error of the hub, as the user's to mend if a right is missing. */
export function deniedByHub(error: unknown): never {
  const message = missingRight(error);
  throw message === undefined ? error : new ProviderError('NotPermitted', message);
}

/** Whether the hub turned a write down, rather than being busy, away, or ahead of our cache. */
export function isRejection(error: unknown): error is ApiError {
  return hasStatus(error, 400, 403, 404, 413, 422, 500);
}

/** The hub's words, less anything long enough to be a credential: an admission policy may quote what it was sent. */
export function wordsOf(error: ApiError): string {
  return error.message.replaceAll(/[\w+/=.~-]{80,}/g, '…');
}

import dns, { type LookupAddress } from 'node:dns';

const underWay = new Map<string, Promise<LookupAddress[]>>();

/**
 * The addresses of a host. A look-up cannot be called off and holds one of libuv's few threads, so callers share the
 * one under way: retries for a name that never resolves would otherwise pile up before everyone else's.
 */
export function addressesOf(host: string): Promise<LookupAddress[]> {
  const lookup = underWay.get(host) ?? dns.promises.lookup(host, { all: true }).finally(() => underWay.delete(host));
  underWay.set(host, lookup);
  return lookup;
}

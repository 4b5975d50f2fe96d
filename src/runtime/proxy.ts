import { AddressRanges, hostOf, isRange } from './addresses.ts';

const LOOPBACK = new AddressRanges(['127.0.0.0/8', '::1']);

/**
 * The proxy that the environment names for an HTTPS URL, by kubectl's rules: `NO_PROXY` takes names,
 * domains, addresses and CIDR ranges, and loopback is never proxied.
 */
export function proxyFromEnvironment(target: URL, env: NodeJS.ProcessEnv = process.env): string | undefined {
  const proxy = env.HTTPS_PROXY || env.https_proxy;
  const host = hostOf(target);
  if (!proxy || host === 'localhost' || LOOPBACK.has(host)) return undefined;
  const exemptions = (env.NO_PROXY || env.no_proxy || '').toLowerCase().split(/[\s,]+/);
  if (exemptions.some((entry) => exempts(entry, host, target.port || '443'))) return undefined;
  return proxy.includes('://') ? proxy : `http://${proxy}`;
}

function exempts(entry: string, host: string, port: string): boolean {
  if (entry === '*') return true;
  if (isRange(entry)) return new AddressRanges([entry]).has(host);
  const [, name, onlyPort] = /^\*?\[?(.+?)\]?(?::(\d+))?$/.exec(entry) ?? [];
  if (name === undefined || (onlyPort !== undefined && onlyPort !== port)) return false;
  return name.startsWith('.') ? host.endsWith(name) : host === name || host.endsWith(`.${name}`);
}

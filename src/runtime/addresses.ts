import { BlockList, isIP } from 'node:net';

/** A set of IP ranges. */
export class AddressRanges {
  readonly #list = new BlockList();

  /** Throws on an entry that `isRange` refuses. */
  constructor(ranges: readonly string[]) {
    for (const range of ranges) {
      const [address = '', bits] = range.split('/');
      if (bits === undefined) this.#list.addAddress(address, familyOf(address));
      else this.#list.addSubnet(address, Number(bits), familyOf(address));
    }
  }

  /** False for anything that is no IP address. The unspecified address counts as loopback too, which dialling it reaches. */
  has(address: string): boolean {
    if (!isIP(address)) return false;
    const family = familyOf(address);
    if (this.#list.check(address, family)) return true;
    return UNSPECIFIED.check(address, family) && (this.#list.check('127.0.0.1') || this.#list.check('::1', 'ipv6'));
  }
}

const UNSPECIFIED = new BlockList();
UNSPECIFIED.addAddress('0.0.0.0');
UNSPECIFIED.addAddress('::', 'ipv6');

function familyOf(address: string): 'ipv4' | 'ipv6' {
  return isIP(address) === 6 ? 'ipv6' : 'ipv4';
}

/** Whether the text is a CIDR range or a single address. */
export function isRange(text: string): boolean {
  const [, address = '', bits = '0'] = /^([^/]+)(?:\/(\d{1,3}))?$/.exec(text) ?? [];
  const version = isIP(address);
  return version !== 0 && Number(bits) <= (version === 4 ? 32 : 128);
}

/** A URL's host name, without the brackets of an IPv6 address. */
export function hostOf(url: URL): string {
  return url.hostname.replace(/^\[|\]$/g, '');
}

import type { Dispatcher } from 'undici';
import type { AddressRanges } from '../runtime/addresses.ts';
import type { Access } from './access.ts';
import { describePeer, dialerFor } from './dispatcher.ts';

/**
 * The kept-alive sockets for one access. undici's own pool takes 16 KiB more, and opens a second socket for a request
 * that directly follows a reply: with a pool for each of 10,000 clusters, that doubles the memory.
 */
export class Sockets {
  readonly access: Access;
  readonly origin: string;
  readonly pathPrefix: string;
  readonly peer: string;
  readonly #dial: () => Dispatcher;
  /** The last one used is used next, so that those of a past burst time out. */
  readonly #idle: Dispatcher[] = [];

  constructor(access: Access, denied: AddressRanges | undefined) {
    const url = new URL(access.endpoint.server);
    this.access = access;
    this.origin = url.origin;
    this.pathPrefix = url.pathname.replace(/\/+$/, '');
    this.peer = describePeer(access.endpoint);
    this.#dial = dialerFor(access, denied);
  }

  /** A socket for the caller alone, to give back or to destroy. */
  take(): Dispatcher {
    return this.#idle.pop() ?? this.#dial();
  }

  giveBack(socket: Dispatcher): void {
    this.#idle.push(socket);
  }

  closeIdle(): void {
    for (const socket of this.#idle.splice(0)) socket.destroy(() => {});
  }
}

import { STATUS_CODES } from 'node:http';
import type { Dispatcher } from 'undici';
import { z } from 'zod';
import type { AddressRanges } from '../runtime/addresses.ts';
import type { Clock } from '../runtime/clock.ts';
import { DeadlineError, withDeadline } from '../runtime/deadline.ts';
import { type Access, sameSockets } from './access.ts';
import { describePeer, openDispatcher } from './dispatcher.ts';
import { ApiError, explainTransportError, TransportError } from './errors.ts';
import { parseJson } from './json.ts';

export interface KubeRequest {
  method?: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  /** Already encoded; see `pathOf`. */
  path: string;
  query?: Record<string, string | number | boolean | undefined>;
  headers?: Record<string, string>;
  /** Sent as JSON. */
  body?: unknown;
  /** For the whole exchange, a streamed reply included. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

export interface TransportOptions {
  clock: Clock;
  userAgent: string;
  /** Default 30 s. */
  timeoutMs?: number;
  /** Default 64 MiB. Bounds a whole reply, or one line of a stream. */
  maxReplyBytes?: number;
  /** Addresses that the endpoint may not make us dial. */
  denied?: AddressRanges;
  /** Keeps the server's own words out of error messages. */
  untrusted?: boolean;
  /** Called right before anything but a GET is sent; throws to stop it. */
  beforeWrite?: () => void;
}

type Body = AsyncIterable<Buffer>;

interface Sockets {
  access: Access;
  dispatcher: Dispatcher;
  origin: string;
  pathPrefix: string;
  peer: string;
  /** Ends the streams on these sockets, which would otherwise outlive a replacement. */
  streams: Set<AbortController>;
}

const statusSchema = z.object({ message: z.string() });
const NEWLINE = 0x0a;

/**
 * HTTP exchanges with one API server, each with a deadline and a bounded reply. Redirects are not followed.
 * A new token keeps the sockets; a new address, CA or client certificate replaces them, and so does a timeout.
 */
export class Transport {
  readonly clock: Clock;
  readonly maxReplyBytes: number;
  readonly #options: TransportOptions;
  /** Replaced pools that still have a request under way. */
  readonly #draining = new Set<Dispatcher>();
  #sockets: Sockets | undefined;
  #closed = false;

  constructor(options: TransportOptions) {
    this.clock = options.clock;
    this.#options = options;
    this.maxReplyBytes = options.maxReplyBytes ?? 64 * 2 ** 20;
  }

  /** Resolves to the reply's text. Throws `ApiError`, `TransportError`, or the reason of the request's signal. */
  send(access: Access, request: KubeRequest): Promise<string> {
    return this.#exchange(access, request, (body) => this.#readAll(body));
  }

  /** Like `send`, for a reply of lines. Resolves when the server ends it. */
  async stream(access: Access, request: KubeRequest, onLine: (line: string) => void): Promise<void> {
    request.signal?.throwIfAborted();
    const { streams } = this.#socketsFor(access);
    const controller = new AbortController();
    const abort = (): void => controller.abort(request.signal?.reason);
    request.signal?.addEventListener('abort', abort);
    streams.add(controller);
    try {
      await this.#exchange(access, { ...request, signal: controller.signal }, (body) => this.#readLines(body, onLine));
    } finally {
      streams.delete(controller);
      request.signal?.removeEventListener('abort', abort);
    }
  }

  /** Fails what is under way, and everything after. */
  close(): void {
    this.#closed = true;
    for (const dispatcher of [this.#sockets?.dispatcher, ...this.#draining]) dispatcher?.destroy(() => {});
    this.#sockets = undefined;
  }

  async #exchange<T>(access: Access, request: KubeRequest, read: (body: Body) => Promise<T>): Promise<T> {
    const { method = 'GET', signal, timeoutMs = this.#options.timeoutMs ?? 30_000 } = request;
    if (method !== 'GET') this.#options.beforeWrite?.();
    const { dispatcher, origin, pathPrefix, peer } = this.#socketsFor(access);
    try {
      return await withDeadline({ clock: this.clock, ms: timeoutMs, signal }, async (deadline) => {
        const reply = await dispatcher.request({
          origin,
          method,
          path: pathPrefix + request.path + queryString(request.query),
          headers: this.#headers(access, request),
          body: request.body === undefined ? undefined : JSON.stringify(request.body),
          signal: deadline,
        });
        if (reply.statusCode < 300) return read(reply.body);
        throw this.#refusal(`${method} ${request.path}`, reply, await this.#readAll(reply.body));
      });
    } catch (error) {
      signal?.throwIfAborted();
      // Whatever silenced this socket has likely silenced the idle ones, and each would cost a timeout of its own.
      if (error instanceof DeadlineError && this.#sockets?.dispatcher === dispatcher) {
        this.#sockets.dispatcher = openDispatcher(access, this.#options.denied);
        this.#drain(dispatcher);
      }
      throw error instanceof ApiError ? error : explainTransportError(error, peer);
    }
  }

  #socketsFor(access: Access): Sockets {
    if (this.#closed) throw new TransportError('ConnectionFailed', 'the connection is closed');
    const old = this.#sockets;
    if (old && sameSockets(old.access, access)) return old;
    const url = new URL(access.endpoint.server);
    this.#sockets = {
      access,
      dispatcher: openDispatcher(access, this.#options.denied),
      origin: url.origin,
      pathPrefix: url.pathname.replace(/\/+$/, ''),
      peer: describePeer(access.endpoint),
      streams: new Set(),
    };
    for (const stream of old?.streams ?? [])
      stream.abort(new TransportError('ConnectionFailed', 'the connection was replaced'));
    if (old) this.#drain(old.dispatcher);
    return this.#sockets;
  }

  #drain(dispatcher: Dispatcher): void {
    this.#draining.add(dispatcher);
    dispatcher.close(() => this.#draining.delete(dispatcher));
  }

  #headers({ credential: { token } }: Access, request: KubeRequest): Record<string, string> {
    return {
      accept: 'application/json',
      'user-agent': this.#options.userAgent,
      ...(token !== undefined && { authorization: `Bearer ${token}` }),
      ...(request.body !== undefined && { 'content-type': 'application/json' }),
      ...request.headers,
    };
  }

  #refusal(call: string, { statusCode, headers }: Dispatcher.ResponseData, body: string): ApiError {
    const said = this.#options.untrusted ? undefined : parseJson(statusSchema, body)?.message;
    const message = said ?? `${call} was answered with ${statusCode} ${STATUS_CODES[statusCode] ?? ''}`.trim();
    const retryAfter = Number(headers['retry-after']);
    return new ApiError(message, statusCode, body, retryAfter > 0 ? retryAfter * 1000 : undefined);
  }

  async #readAll(body: Body): Promise<string> {
    const chunks: Buffer[] = [];
    let size = 0;
    for await (const chunk of body) {
      this.#checkSize((size += chunk.length));
      chunks.push(chunk);
    }
    return Buffer.concat(chunks).toString();
  }

  async #readLines(body: Body, onLine: (line: string) => void): Promise<void> {
    let pending: Buffer[] = [];
    let size = 0;
    for await (const chunk of body) {
      let start = 0;
      for (let end = chunk.indexOf(NEWLINE); end !== -1; end = chunk.indexOf(NEWLINE, start)) {
        onLine(Buffer.concat([...pending, chunk.subarray(start, end)]).toString());
        [pending, size, start] = [[], 0, end + 1];
      }
      this.#checkSize((size += chunk.length - start));
      pending.push(chunk.subarray(start));
    }
  }

  #checkSize(bytes: number): void {
    if (bytes <= this.maxReplyBytes) return;
    throw new TransportError('ConnectionFailed', `the reply is over the limit of ${this.maxReplyBytes / 2 ** 20} MiB`);
  }
}

function queryString(query: KubeRequest['query']): string {
  if (!query) return '';
  const params = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) if (value !== undefined) params.set(name, String(value));
  return params.size === 0 ? '' : `?${params.toString()}`;
}

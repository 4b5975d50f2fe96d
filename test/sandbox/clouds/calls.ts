import { setTimeout as sleep } from 'node:timers/promises';
import { type Call, type Fault, type FaultScope, type Matcher, operations, type Undo } from './types.ts';
import { brokenReplies, type Exchange, type Handler, Refusal, type Reply, type Service } from './wire.ts';

/** Keeps at least the newest `limit` entries, and at most twice as many. */
export class Recent<T> {
  #entries: T[] = [];
  readonly #limit: number;

  constructor(limit: number) {
    this.#limit = limit;
  }

  add(entry: T): T {
    if (this.#entries.push(entry) > 2 * this.#limit) this.#entries = this.#entries.slice(-this.#limit);
    return entry;
  }

  list(): T[] {
    return [...this.#entries];
  }
}

const exactFields = [
  'cloud',
  'operation',
  'kind',
  'host',
  'target',
  'account',
  'region',
  'cluster',
  'resource',
] as const;

function matches(call: Call, matcher: Matcher): boolean {
  const { principal } = matcher;
  if (principal !== undefined && principal !== call.principal && principal !== call.target) return false;
  return exactFields.every((field) => matcher[field] === undefined || matcher[field] === call[field]);
}

/** Every call to a cloud passes through here, to be logged and, if a test asked for it, spoiled. */
export class Calls {
  readonly #recent = new Recent<Call>(20_000);
  readonly #totals = new Map<string, { sample: Call; count: number }>();
  readonly #faults = new Set<{ scope: Matcher; fault: Fault; left: number }>();
  readonly #now: () => number;

  constructor(now: () => number) {
    this.#now = now;
  }

  /** Oldest first, out of the last 20,000 or more. */
  list(matcher: Matcher = {}): Call[] {
    return this.#recent.list().filter((call) => matches(call, matcher));
  }

  count(matcher: Matcher = {}): number {
    return this.list(matcher).length;
  }

  /** Exact since the start, however many calls the log has dropped. */
  total(matcher: Pick<Matcher, 'cloud' | 'operation' | 'kind'> = {}): number {
    return this.#totals.values().reduce((sum, { sample, count }) => sum + (matches(sample, matcher) ? count : 0), 0);
  }

  /** Where several faults match a call, the oldest wins. */
  inject({ times = Infinity, ...scope }: FaultScope, fault: Fault): Undo {
    const entry = { scope, fault, left: times };
    if (times > 0) this.#faults.add(entry);
    return () => void this.#faults.delete(entry);
  }

  serve(service: Service): Handler {
    return async (request) => {
      const exchange = service(request);
      const { subject } = exchange;
      const { method, url } = request;
      const call = this.#recent.add({
        ...subject,
        kind: operations[subject.operation],
        at: this.#now(),
        method,
        host: url.hostname,
        path: url.pathname + url.search,
        status: 0,
        faulted: false,
      });
      const key = `${call.cloud} ${call.operation}`;
      this.#totals.set(key, { sample: call, count: (this.#totals.get(key)?.count ?? 0) + 1 });

      const fault = this.#takeFault(call);
      call.faulted = fault !== undefined;
      try {
        const reply = await (fault ? spoil(exchange, fault, request.headers['content-type']) : exchange.answer());
        if (!reply.mishap) call.status = reply.status;
        return reply;
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        call.status = error.status;
        const reply = exchange.refuse(error);
        const retryAfter = typeof fault === 'object' && 'status' in fault ? fault.retryAfterSeconds : undefined;
        return { ...reply, headers: { ...reply.headers, 'retry-after': retryAfter?.toString() } };
      }
    };
  }

  #takeFault(call: Call): Fault | undefined {
    const entry = this.#faults.values().find(({ scope }) => matches(call, scope));
    if (entry && --entry.left === 0) this.#faults.delete(entry);
    return entry?.fault;
  }
}

async function spoil(exchange: Exchange, fault: Fault, contentType = ''): Promise<Reply> {
  if (typeof fault === 'object') {
    if ('status' in fault) {
      const usual = fault.status === 429 ? 'Rate exceeded' : `The service answered ${fault.status}`;
      throw new Refusal(fault.status, fault.code, fault.message ?? usual);
    }
    await sleep(fault.delayMs, undefined, { ref: false });
    return exchange.answer();
  }
  if (fault === 'hang' || fault === 'reset') return { status: 0, mishap: fault };
  if (fault === 'hang-mid-reply') return { ...(await exchange.answer()), mishap: fault };
  if (fault === 'endless' && contentType.startsWith('application/grpc')) {
    // The header of a frame of 2 GiB.
    return brokenReplies.endless(Buffer.from([0, 0x7f, 0xff, 0xff, 0xff]), contentType);
  }
  return brokenReplies[fault]();
}

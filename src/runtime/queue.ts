import { type BackoffPolicy, backoffDelay } from './backoff.ts';
import type { Clock } from './clock.ts';

/** `backlog` is the work found at start-up; anything that happens afterwards overtakes it. */
export type Priority = 'normal' | 'backlog';

export interface QueueOptions {
  clock: Clock;
  workers: number;
  /** Handles one key. Resolves to a wait after which to handle it again, if any; throws to be retried with backoff. */
  handle: (key: string, priority: Priority) => Promise<number | undefined>;
  onError: (key: string, error: unknown) => void;
}

const RETRY: BackoffPolicy = { firstMs: 50, maxMs: 10_000 };

/**
 * A work queue with one entry per key. A key is never handled twice at once, and one that is added
 * while it is being handled is handled again afterwards.
 */
export class WorkQueue {
  readonly #options: QueueOptions;
  readonly #waiting: Record<Priority, Set<string>> = { normal: new Set(), backlog: new Set() };
  readonly #running = new Map<string, Promise<void>>();
  readonly #addedWhileRunning = new Set<string>();
  readonly #timers = new Map<string, () => void>();
  readonly #failures = new Map<string, number>();
  #stopped = false;

  constructor(options: QueueOptions) {
    this.#options = options;
  }

  /** Keys that are due and wait for a worker. */
  get depth(): number {
    return this.#waiting.normal.size + this.#waiting.backlog.size;
  }

  add(key: string, priority: Priority = 'normal'): void {
    if (this.#stopped) return;
    if (this.#running.has(key)) {
      this.#addedWhileRunning.add(key);
      return;
    }
    if (this.#waiting.normal.has(key)) return;
    if (priority === 'normal') this.#waiting.backlog.delete(key);
    this.#waiting[priority].add(key);
    this.#dispatch();
  }

  /** Takes no more work, and resolves when the running handlers have ended. */
  async stop(): Promise<void> {
    this.#stopped = true;
    for (const cancel of this.#timers.values()) cancel();
    await Promise.all(this.#running.values());
  }

  #dispatch(): void {
    while (!this.#stopped && this.#running.size < this.#options.workers) {
      const priority = this.#waiting.normal.size > 0 ? 'normal' : 'backlog';
      const [key] = this.#waiting[priority];
      if (key === undefined) return;
      this.#waiting[priority].delete(key);
      this.#timers.get(key)?.();
      this.#timers.delete(key);
      // Deferred, so that the key counts as running before its handler can add it.
      this.#running.set(
        key,
        Promise.resolve().then(() => this.#process(key, priority)),
      );
    }
  }

  async #process(key: string, priority: Priority): Promise<void> {
    let delay: number | undefined;
    try {
      delay = await this.#options.handle(key, priority);
      this.#failures.delete(key);
    } catch (error) {
      const failures = (this.#failures.get(key) ?? 0) + 1;
      this.#failures.set(key, failures);
      delay = backoffDelay(RETRY, failures);
      this.#options.onError(key, error);
    }
    this.#running.delete(key);
    if (this.#addedWhileRunning.delete(key)) this.#waiting.normal.add(key);
    else if (delay !== undefined && !this.#stopped) this.#addAfter(key, delay);
    this.#dispatch();
  }

  #addAfter(key: string, ms: number): void {
    this.#timers.set(
      key,
      this.#options.clock.after(ms, () => this.add(key)),
    );
  }
}

/** Bounds how many tasks run at once. Waiting tasks start in order of arrival, urgent ones first. */
export class Limiter {
  readonly #urgent = new Set<() => void>();
  readonly #ordinary = new Set<() => void>();
  #free: number;

  constructor(slots: number) {
    this.#free = slots;
  }

  /** A task whose `signal` aborts while it waits never starts, and rejects with the signal's reason. */
  async run<T>(task: () => Promise<T>, options: { signal?: AbortSignal; urgent?: boolean } = {}): Promise<T> {
    options.signal?.throwIfAborted();
    if (this.#free > 0) this.#free--;
    else await this.#wait(options.urgent ? this.#urgent : this.#ordinary, options.signal);
    try {
      return await task();
    } finally {
      const [next] = this.#urgent.size > 0 ? this.#urgent : this.#ordinary;
      if (next) next();
      else this.#free++;
    }
  }

  #wait(line: Set<() => void>, signal: AbortSignal | undefined): Promise<void> {
    return new Promise((resolve, reject) => {
      const start = (): void => {
        line.delete(start);
        signal?.removeEventListener('abort', leave);
        resolve();
      };
      const leave = (): void => {
        line.delete(start);
        reject(signal?.reason);
      };
      line.add(start);
      signal?.addEventListener('abort', leave, { once: true });
    });
  }
}

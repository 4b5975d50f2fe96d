import type { Clock } from '../../src/runtime/clock.ts';
import { Limiter } from '../../src/runtime/limiter.ts';
import { Cooldown } from './cooldown.ts';

const CALLS_AT_ONCE = 4;

/** One identity's calls against one quota: a few at a time, and none while the cloud asks it to wait. */
export class Lane {
  readonly #limiter = new Limiter(CALLS_AT_ONCE);
  readonly #cooldown: Cooldown;

  constructor(clock: Clock) {
    // Any other failure may be one cluster's own, and must not hold up its neighbours.
    this.#cooldown = new Cooldown(clock, ({ reason, retryAfterMs }) => reason === 'Throttled' || retryAfterMs > 0);
  }

  run<T>(call: () => Promise<T>, options?: { signal?: AbortSignal; urgent?: boolean }): Promise<T> {
    return this.#limiter.run(() => this.#cooldown.run(call), options);
  }
}

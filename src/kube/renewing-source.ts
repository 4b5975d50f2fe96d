import type { Clock } from '../runtime/clock.ts';
import type { Access, AccessSource } from './access.ts';

export interface Loaded {
  /** A new object each time, by which a 401 is matched to the load that it condemns. */
  access: Access;
  /** How long it serves before it is loaded again. */
  keepMs: number;
}

/** Access that is loaded on first use, when it is old, and after a 401: each time once, for all who wait. */
export class RenewingSource implements AccessSource {
  readonly #clock: Clock;
  readonly #load: (previous: Access | undefined) => Promise<Loaded>;
  #held: { access: Access; until: number } | undefined;
  #loading: Promise<Access> | undefined;

  constructor(clock: Clock, load: (previous: Access | undefined) => Promise<Loaded>) {
    this.#clock = clock;
    this.#load = load;
  }

  current(): Access | Promise<Access> {
    return this.#held && this.#clock.monotonic() < this.#held.until ? this.#held.access : this.#renew();
  }

  async refresh(refused: Access): Promise<Access> {
    return this.#held?.access === refused ? this.#renew() : this.current();
  }

  #renew(): Promise<Access> {
    this.#loading ??= this.#load(this.#held?.access)
      .then(({ access, keepMs }) => {
        this.#held = { access, until: this.#clock.monotonic() + keepMs };
        return access;
      })
      .finally(() => (this.#loading = undefined));
    return this.#loading;
  }
}

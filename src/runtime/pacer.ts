import type { Clock } from './clock.ts';

/** Timers that are this close fire together, as waking the process costs more than a light task does. */
const TICK_MS = 250;
/** How many timers of each line fire in one turn. Urgent work is taken to be the heavier. */
const A_TURN = { urgent: 4, ordinary: 16 };

/**
 * Timers for routine work, of which only a few fire in each turn of the event loop. A process with more such work than
 * CPU is then late to start it. Were it all started on time, all would miss their deadlines together, and try again.
 */
export class Pacer {
  readonly #clock: Pick<Clock, 'monotonic' | 'after'>;
  readonly #urgent = new Set<() => void>();
  readonly #ordinary = new Set<() => void>();
  #isTurnAsked = false;

  constructor(clock: Pick<Clock, 'monotonic' | 'after'>) {
    this.#clock = clock;
  }

  /** Timers that are due and wait for a turn. */
  get depth(): number {
    return this.#urgent.size + this.#ordinary.size;
  }

  /** Like `Clock.after`, to the nearest tick. Urgent timers wait in a line of their own. */
  after(ms: number, callback: () => void, { urgent }: { urgent: boolean }): () => void {
    const line = urgent ? this.#urgent : this.#ordinary;
    const fire = (): void => {
      line.delete(fire);
      callback();
    };
    const now = this.#clock.monotonic();
    const cancel = this.#clock.after(Math.round((now + ms) / TICK_MS) * TICK_MS - now, () => {
      line.add(fire);
      this.#askForTurn();
    });
    return () => {
      cancel();
      line.delete(fire);
    };
  }

  #askForTurn(): void {
    if (this.#isTurnAsked || this.depth === 0) return;
    this.#isTurnAsked = true;
    setImmediate(() => {
      this.#isTurnAsked = false;
      for (const fire of this.#urgent.values().take(A_TURN.urgent)) fire();
      for (const fire of this.#ordinary.values().take(A_TURN.ordinary)) fire();
      this.#askForTurn();
    });
  }
}

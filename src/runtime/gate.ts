import { setImmediate } from 'node:timers/promises';
import { Limiter } from './limiter.ts';

/**
 * Lets only so many callers pass in one turn of the event loop; the others follow in later turns, urgent ones first.
 * Thousands that are woken together would otherwise all run before the process looks at a socket again.
 */
export class Gate {
  readonly #places: Limiter;

  constructor(aTurn: number) {
    this.#places = new Limiter(aTurn);
  }

  pass({ urgent }: { urgent: boolean }): Promise<void> {
    return new Promise((resolve) => {
      const takePlace = (): Promise<void> => {
        resolve();
        return setImmediate();
      };
      void this.#places.run(takePlace, { urgent });
    });
  }
}

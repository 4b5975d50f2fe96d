import { setTimeout as sleep } from 'node:timers/promises';
import type { Operator } from '../sandbox/index.ts';

/** Asks for /healthz twice a second. What holds up its answer would hold up the renewal of a Lease as well. */
export function timeLiveness({ url }: Operator) {
  const stopped = new AbortController();
  async function ask(): Promise<number> {
    let slowestMs = 0;
    while (!stopped.signal.aborted) {
      const asked = performance.now();
      // It fails until the operator listens.
      await fetch(`${url}/healthz`).then(
        (response) => response.text(),
        () => {},
      );
      slowestMs = Math.max(slowestMs, performance.now() - asked);
      await sleep(500, undefined, { ref: false });
    }
    return slowestMs / 1000;
  }
  const slowest = ask();
  return {
    /** Gives the seconds that the slowest answer took. */
    stop(): Promise<number> {
      stopped.abort();
      return slowest;
    },
  };
}

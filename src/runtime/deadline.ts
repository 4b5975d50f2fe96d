import type { Clock } from './clock.ts';

export class DeadlineError extends Error {
  override readonly name = 'DeadlineError';

  constructor(ms: number) {
    super(`no answer within ${ms / 1000} s`);
  }
}

interface Deadline {
  clock: Clock;
  ms: number;
  signal?: AbortSignal | undefined;
}

/**
 * Runs `work` until it ends, `ms` pass (a `DeadlineError`) or `signal` aborts (its reason).
 * Settles on time even if `work` ignores the signal that it is given, as parts of every cloud SDK do.
 */
export function withDeadline<T>(
  { clock, ms, signal }: Deadline,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const controller = new AbortController();
    const release = (): void => {
      cancelTimer();
      signal?.removeEventListener('abort', onAbort);
    };
    const giveUp = (reason: unknown): void => {
      release();
      reject(reason);
      controller.abort(reason);
    };
    const onAbort = (): void => giveUp(signal?.reason);
    const cancelTimer = clock.after(ms, () => giveUp(new DeadlineError(ms)));
    signal?.addEventListener('abort', onAbort);
    // Started at once, so that nothing comes between the caller's checks and the work.
    new Promise<T>((settle) => settle(work(controller.signal))).finally(release).then(resolve, reject);
  });
}

import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Calls `attempt` until it neither throws nor returns `false`, and gives its result.
 * When the time is up it throws the last failure itself, so that an assertion keeps its diff.
 */
export async function eventually<T>(
  attempt: () => T | false | Promise<T | false>,
  { timeout = 100_000, interval = 100 }: { timeout?: number; interval?: number } = {},
): Promise<T> {
  const deadline = performance.now() + timeout;
  for (;;) {
    try {
      const result = await attempt();
      if (result === false) throw new Error(`This stayed false: ${attempt.toString()}`);
      return result;
    } catch (error) {
      if (performance.now() >= deadline) throw error;
    }
    await sleep(interval);
  }
}

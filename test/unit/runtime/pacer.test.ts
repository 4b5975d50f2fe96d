import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { Pacer } from '../../../src/runtime/pacer.ts';
import { FakeClock } from '../../support/fake-clock.ts';
import { times } from '../../support/specs.ts';

const ORDINARY = { urgent: false };

/** A pacer whose timers all fall due in one turn of the event loop, as in a process that is behind. */
function lateProcess() {
  const due = new Set<() => void>();
  const pacer = new Pacer({
    monotonic: () => 0,
    after: (_, callback) => (due.add(callback), () => due.delete(callback)),
  });
  return { pacer, catchUp: () => due.forEach((callback) => callback()) };
}

test('of many timers that are due, a turn fires 4 urgent ones and 16 others, and none is lost', async () => {
  const { pacer, catchUp } = lateProcess();
  const fired: number[] = [];
  for (let index = 0; index < 40; index++) pacer.after(0, () => fired.push(index), { urgent: index >= 34 });
  catchUp();
  const depths = [pacer.depth];
  while (pacer.depth > 0) depths.push(await setImmediate().then(() => pacer.depth));
  expect(depths).toEqual([20, 2, 0]);
  const ordinary = times(34, Number);
  expect(fired).toEqual([...ordinary.slice(0, 16), 34, 35, 36, 37, ...ordinary.slice(16, 32), 38, 39, 32, 33]);
});

test('a timer can be cancelled before it is due, and while it waits for its turn', async () => {
  const { pacer, catchUp } = lateProcess();
  const fired: number[] = [];
  const cancels = times(19, (index) => pacer.after(0, () => fired.push(index), ORDINARY));
  cancels[0]?.();
  catchUp();
  cancels[17]?.();
  await setImmediate();
  expect([fired, pacer.depth]).toEqual([[...times(16, (index) => index + 1), 18], 0]);
});

test('timers fire at the nearest tick, so a round that starts a little early or late does not drift', async () => {
  const clock = new FakeClock();
  const pacer = new Pacer(clock);
  const firedAt: number[] = [];
  for (const ms of [9999, 10_001, 10_124, 10_126]) pacer.after(ms, () => firedAt.push(clock.monotonic()), ORDINARY);
  await clock.advance(11_000);
  expect(firedAt).toEqual([10_000, 10_000, 10_000, 10_250]);
});

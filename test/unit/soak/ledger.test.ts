import { expect, test } from 'vitest';
import { type Effects, Ledger } from '../../soak/ledger.ts';

const scopes = ['ours'];

function ledgerOf(...faults: [Effects, start: number, end: number][]) {
  const ledger = new Ledger();
  ledger.faults.push(
    ...faults.map(([effects, start, end]) => ({ kind: 'fault', ...effects, start: start * 1000, end: end * 1000 })),
  );
  return ledger;
}

// The output stops working between 99 s and 101 s.
test.for<[string, boolean, Effects, number, number, expiresAt: number]>([
  ['a hold-up that outlasts it', true, { holdsUp: 'ours' }, 70, 110, 100],
  ['a hold-up that goes on', true, { holdsUp: 'ours' }, 70, Infinity, 100],
  ['a hold-up that leaves no time to renew', true, { holdsUp: 'ours' }, 70, 96, 100],
  ['a hold-up that leaves time to renew', false, { holdsUp: 'ours' }, 70, 94, 100],
  ['a hold-up that begins after it ran out', false, { holdsUp: 'ours' }, 100.5, 110, 100],
  ['a hold-up, if it has not run out', false, { holdsUp: 'ours' }, 70, 110, 105],
  ["another identity's hold-up", false, { holdsUp: 'theirs' }, 70, 110, 100],
  ['a silent watch', false, { delays: 'ours' }, 70, 110, 100],
  ['a revocation', true, { kills: 'ours' }, 100, 100, 500],
  ['a revocation that it has survived', false, { kills: 'ours' }, 97, 98, 500],
  ["another identity's revocation", false, { kills: 'theirs' }, 100, 100, 500],
])('a death is excused by %s: %s', ([, isExcused, effects, start, end, expiresAt]) => {
  const death = { scopes, from: 99_000, to: 101_000, expiresAt: expiresAt * 1000 };
  expect(ledgerOf([effects, start, end]).excuse(death) !== undefined).toBe(isExcused);
});

test('the time to heal starts anew with each fault that comes before it is up, and with no other', () => {
  const ledger = ledgerOf(
    [{ holdsUp: 'ours' }, 0, 5],
    [{ kills: 'ours' }, 10, 11],
    [{ delays: 'ours' }, 40, 50],
    [{ holdsUp: 'theirs' }, 60, 70],
    [{ holdsUp: 'ours' }, 81, 90],
  );
  expect(ledger.freeFrom(scopes, 10_000)).toBe(50_000);
});

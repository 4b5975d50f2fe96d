import { expect, test } from 'vitest';
import { addressesOf } from '../../../src/runtime/lookup.ts';

test('callers share a look-up while it is under way, and no longer', async () => {
  const first = addressesOf('localhost');
  expect(addressesOf('localhost')).toBe(first);
  expect(await first).toContainEqual({ address: '127.0.0.1', family: 4 });
  expect(addressesOf('localhost')).not.toBe(first);
});

import dns from 'node:dns';
import { expect, onTestFinished, test, vi } from 'vitest';
import { AddressRanges } from '../../../src/runtime/addresses.ts';
import { addressesOf } from '../../../src/runtime/lookup.ts';
import { eventually } from '../../sandbox/index.ts';
import { openTransport, serve } from '../kube/loopback.ts';

test('callers share a look-up while it is under way, and no longer', async () => {
  const first = addressesOf('localhost');
  expect(addressesOf('localhost')).toBe(first);
  expect(await first).toContainEqual({ address: '127.0.0.1', family: 4 });
  const second = addressesOf('localhost');
  expect(second).not.toBe(first);
  await second;
});

test('tries for a name that never resolves end at their deadlines, and hold one look-up between them', async () => {
  const { access } = await serve();
  const answer = Promise.withResolvers<never>();
  const lookup = vi.spyOn(dns.promises, 'lookup').mockReturnValue(answer.promise);
  onTestFinished(() => lookup.mockRestore());
  const endpoint = { ...access.endpoint, server: access.endpoint.server.replace('127.0.0.1', 'localhost') };
  const { transport, clock } = openTransport({ denied: new AddressRanges(['127.0.0.9']) });
  const ask = () => transport.send({ ...access, endpoint }, { path: '/readyz', timeoutMs: 5000 });

  for (let tries = 0; tries < 3; tries++) {
    const failure = ask().catch((error: unknown) => error);
    await eventually(() => lookup.mock.calls.length > 0);
    await clock.advance(5000);
    expect(await failure).toMatchObject({ reason: 'Timeout' });
  }
  expect(lookup).toHaveBeenCalledOnce();

  lookup.mockRestore();
  answer.reject(new Error('the resolver gave up'));
  await eventually(async () => expect(await ask()).toBe('ok'));
});

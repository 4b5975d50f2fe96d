import { setTimeout as sleep } from 'node:timers/promises';
import { describe, test } from 'vitest';
import { parse } from 'yaml';
import { type CloudName, cloudNames } from '../sandbox/clouds/index.ts';
import { eventually, startSandbox } from '../sandbox/index.ts';
import { renderKubeconfig } from '../sandbox/kubeconfig.ts';
import { Relay } from '../sandbox/relay.ts';
import { conditionOf, register } from '../support/registration.ts';
import { more, Rig } from '../support/rig.ts';

const sandbox = await startSandbox();
const rig = await Rig.on(sandbox);
const { clouds } = sandbox;
await rig.startOperator({ args: ['--selector', '!shard'] });
const backend = await rig.standIn();

/** No poll comes to help. */
const unpolled = { spec: { interval: '1h' } };
const add = (cloud: CloudName, options = {}) => clouds.addCluster(cloud, { backend, ...options });
const works = (token: string) => clouds.authenticate(backend.id, token) !== undefined;
const mapValues = (values: Record<string, string>, change: (value: string) => string) =>
  Object.fromEntries(Object.entries(values).map(([key, value]) => [key, change(value)]));

/** A cluster of each cloud, all Ready, and an operator that works on nothing else. */
async function ownShard(shard: string, tokenLifeSeconds: number) {
  const start = () => rig.startOperator({ args: ['--selector', `shard=${shard}`] });
  const operator = await start();
  const clusters = cloudNames.map((cloud) => add(cloud, { tokenLifeSeconds }));
  const shops = await Promise.all(clusters.map((one) => register(sandbox, one, { ...unpolled, labels: { shard } })));
  for (const shop of shops) await shop.ready();
  return { start, operator, clusters, shops, tokens: () => Promise.all(shops.map((shop) => shop.token())) };
}

describe.concurrent('an output never holds a dead credential while a live one can be had', () => {
  test('with no poll due, describe answering 500, and a restart', async ({ expect }) => {
    const { start, operator, clusters, shops, tokens } = await ownShard('restarted', 45);
    const first = await tokens();
    for (const cluster of clusters) cluster.fault({ status: 500 });
    await operator.kill();
    const restarted = start();

    while (first.some(works)) {
      expect((await tokens()).map(works)).toEqual([true, true, true]);
      await sleep(1000);
    }
    await restarted;
    expect((await tokens()).map(works)).toEqual([true, true, true]);
    for (const shop of shops) {
      await shop.until('ProviderSynced', 'False', 'CloudUnavailable');
      expect(rig.sinceReady(shop)).toEqual(['Ready']);
    }
  });

  test("after the operator was down for longer than every token's life", async ({ expect }) => {
    const { start, operator, shops, tokens } = await ownShard('absent', 10);
    await operator.kill();
    await eventually(async () => !(await tokens()).some(works));

    await start();
    await eventually(async () => (await tokens()).every(works));
    for (const shop of shops) expect((await shop.ready()).metadata.generation).toBe(1);
  });

  test.for(cloudNames)('%s: while the poll hangs and the cluster is unreachable', async (cloud, { expect }) => {
    const own = await rig.standIn();
    const cluster = add(cloud, { backend: own, tokenLifeSeconds: 30 });
    const shop = await register(sandbox, cluster, { spec: { interval: '5s' } });
    await shop.ready();
    cluster.fault('hang');
    own.behaviour = 'hang';

    await more(2, () => rig.kubeconfigs(shop).length);
    expect(clouds.authenticate(own.id, await shop.token())).toBeDefined();
    expect(rig.reasons(shop, 'OutputsReady')).toEqual(['Written']);
  });

  test.for(cloudNames)('%s: renewal is at 70 to 80% of the true life', async (cloud, { expect }) => {
    const started = Date.now();
    const shop = await register(sandbox, add(cloud, { tokenLifeSeconds: 600 }));
    await shop.ready();
    const { annotations } = (await shop.secret()).metadata;
    const [renewAt, expiresAt] = [annotations['mooring.dev/renew-at'], annotations['mooring.dev/expires-at']];
    expect(Date.parse(expiresAt)).toBeGreaterThan(started + 595_000);
    expect(Date.parse(expiresAt)).toBeLessThan(Date.now() + 602_000);
    const share = 1 - (Date.parse(expiresAt) - Date.parse(renewAt)) / 600_000;
    expect(share).toBeGreaterThan(0.69);
    expect(share).toBeLessThan(0.81);
  });

  test("a short STS session is renewed before signing, and ends the output's life", async ({ expect }) => {
    const cluster = add('eks', { tokenLifeSeconds: 10 });
    const shop = await register(sandbox, cluster, unpolled);
    await shop.ready();
    await eventually(() => rig.kubeconfigs(shop).length > 1);
    const expiresAt = Date.parse((await shop.secret()).metadata.annotations['mooring.dev/expires-at']);
    expect(expiresAt).toBeLessThan(Date.now() + 12_000);
    const [first, second] = rig.kubeconfigs(shop).map(({ users }) => users[0].user.token);
    await eventually(() => !works(first));
    expect(works(second)).toBe(true);
  });

  test('one that the cluster refuses is not published', async ({ expect }) => {
    const own = await rig.standIn();
    const shop = await register(sandbox, rig.kubeconfigFor(own));
    await shop.ready();
    await shop.setInput({ value: renderKubeconfig(own, { token: rig.unspeakable('a-token-of-nobody') }) });
    expect(conditionOf(await shop.notReady('Unauthorized'), 'Ready').message).toContain('Secret shop-input');
    // Past the time that a slow cluster is given to say.
    await more(6, () => own.refusals);
    expect(rig.kubeconfigs(shop)).toHaveLength(1);
    expect(await rig.whoami(shop)).toBe('admin');

    await shop.setInput({ value: rig.kubeconfigFor(own, { user: 'second' }) });
    await shop.ready();
    expect(await rig.whoami(shop)).toBe('second');
  });

  test('where none can be had, the output stays, the cause is told, and both heal', async ({ expect }) => {
    const cluster = add('aks', { tokenLifeSeconds: 10 });
    const shop = await register(sandbox, cluster, unpolled);
    await shop.ready();
    const restore = cluster.identity.fault({ status: 503 }, { kind: 'login' });

    await shop.until('OutputsReady', 'False', 'CredentialExpired');
    await shop.until('Authenticated', 'False', 'CredentialExpired');
    expect((await shop.notReady('CloudUnavailable')).status.phase).toBe('Running');
    restore();
    await shop.ready();
    expect(works(await shop.token())).toBe(true);
  });
});

describe.concurrent('changes are followed without a restart', () => {
  test("a kubeconfig's token, and then only its server", async ({ expect }) => {
    const [old, next] = [await rig.standIn(), await rig.standIn()];
    const shop = await register(sandbox, rig.kubeconfigFor(old), unpolled);
    await shop.ready();

    const revoked = await shop.token();
    await shop.setInput({ value: rig.kubeconfigFor(old, { user: 'second' }) });
    old.tokens.delete(revoked);
    await eventually(async () => expect((await shop.ready()).status.identity).toBe('second'));
    expect(await rig.whoami(shop)).toBe('second');

    const token = await shop.token();
    next.tokens.set(token, 'moved');
    next.uid = old.uid;
    await shop.setInput({ value: renderKubeconfig(next, { token }) });
    await eventually(async () => expect((await shop.ready()).status.endpoint).toBe(next.url));
    expect(await rig.whoami(shop)).toBe('moved');
    await eventually(() => old.openConnections === 0);
    expect(await shop.events()).not.toContain('Warning ClusterReplaced');
  });

  test('a kubeconfig that leads to another cluster is ClusterReplaced', async ({ expect }) => {
    const [old, next] = [await rig.standIn(), await rig.standIn()];
    const shop = await register(sandbox, rig.kubeconfigFor(old), unpolled);
    await shop.ready();
    await shop.setInput({ value: rig.kubeconfigFor(next) });
    await eventually(async () => expect(await shop.events()).toEqual(['Warning ClusterReplaced']));
    expect((await shop.ready()).status.clusterID).toBe(next.uid);
  });

  test.for(['gke', 'aks'] as const)('%s: after a 401, one refresh and one retry', async (cloud, { expect }) => {
    const own = await rig.standIn();
    const cluster = add(cloud, { backend: own });
    const shop = await register(sandbox, cluster, unpolled);
    await shop.ready();
    const logins = () => cluster.identity.calls({ kind: 'login' }).length;
    const before = logins();

    await cluster.identity.revokeTokens();
    await eventually(async () => clouds.authenticate(own.id, await shop.token()) !== undefined);
    expect([logins() - before, own.refusals]).toEqual([1, 1]);
    expect([rig.sinceReady(shop), await shop.events()]).toEqual([['Ready'], []]);
  });

  test("a new secret ends a backoff, and a tenant with a wrong one never gets the first one's token", async ({
    expect,
  }) => {
    const cluster = add('aks');
    const { identity } = cluster;
    identity.revokeKeys();
    const [owner, stranger] = [await register(sandbox, cluster), await register(sandbox, cluster)];
    await owner.notReady('AuthenticationFailed');
    await eventually(() => identity.calls({ kind: 'login' }).length >= 4);

    await owner.setInput(identity.rotateKey());
    await owner.ready();
    await stranger.edit({ interval: '5s' });
    await stranger.notReady('AuthenticationFailed');
    expect(await stranger.secret()).toBeUndefined();
  });

  test('a new secret does not wait out what the cloud asked of the old one', async () => {
    const cluster = add('aks');
    cluster.identity.fault({ status: 429, retryAfterSeconds: 900 }, { kind: 'get', times: 1 });
    const shop = await register(sandbox, cluster, unpolled);
    await shop.notReady('Throttled');
    await shop.setInput(cluster.identity.rotateKey());
    await shop.ready();
  });

  test('a client certificate warns before it runs out, then is expired, until it is replaced', async ({ expect }) => {
    const own = await rig.standIn();
    const lasting = async (seconds: number) => {
      const now = Math.floor(Date.now() / 1000) * 1000;
      const [notBefore, notAfter] = [new Date(now - 20_000), new Date(now + seconds * 1000)];
      const pair = await own.authority.issueClient({ user: 'admin', notBefore, notAfter });
      const kubeconfig = renderKubeconfig(own, pair);
      rig.unspeakable(parse(kubeconfig).users[0].user['client-key-data']);
      return { kubeconfig, expiry: notAfter.toISOString().replace('.000', '') };
    };
    const [long, namespace] = [await lasting(3600), await sandbox.namespace()];
    const shop = await register(sandbox, long.kubeconfig, { namespace });
    expect((await shop.ready()).status.credentialExpiresAt).toBe(long.expiry);

    const short = await lasting(15);
    await shop.setInput({ value: short.kubeconfig });
    expect((await shop.until('Ready', 'True', 'CredentialExpiring')).message).toContain(short.expiry);
    await eventually(async () => expect(await shop.events()).toContain('Warning CredentialExpiring'));
    const expired = await shop.notReady('CredentialExpired');
    expect(expired.status.credentialExpiresAt).toBe(short.expiry);
    expect(conditionOf(expired, 'Authenticated').message).toContain('supply a new one');

    await shop.setInput({ value: long.kubeconfig });
    await shop.ready();
    expect(rig.sinceReady(shop).slice(0, 3)).toEqual(['Ready', 'CredentialExpiring', 'CredentialExpired']);
    expect((await shop.events()).filter((event) => event.endsWith('Expiring'))).toHaveLength(1);
  });
});

describe.concurrent('keys as people save them', () => {
  test.for(cloudNames)('%s: encoded twice is named, and line ends do no harm', async (cloud, { expect }) => {
    const cluster = add(cloud);
    const shop = await register(sandbox, cluster, unpolled);
    await shop.setInput(mapValues(cluster.secretData, (value) => rig.unspeakable(btoa(value))));
    const { message } = await shop.until('ProviderSynced', 'False', 'InvalidSecret');
    expect(message).toMatch(/^Secret shop-input, key \S+: it is base64-encoded twice/);

    await shop.setInput(mapValues(cluster.secretData, (value) => `${value}\r\n`));
    await shop.until('ProviderSynced', 'True');
    await shop.ready();
  });

  test('a kubeconfig: encoded twice is named, and a BOM, CRLF and JSON do no harm', async ({ expect }) => {
    const text = rig.kubeconfigFor(backend);
    const shop = await register(sandbox, rig.unspeakable(btoa(text)), unpolled);
    expect(conditionOf(await shop.notReady('InvalidSecret'), 'Ready').message).toMatch(/key value: .*once too often/);

    await shop.setInput({ value: `\uFEFF${JSON.stringify(parse(text), null, 2).replaceAll('\n', '\r\n')}` });
    await shop.ready();
    expect(await rig.whoami(shop)).toBe('admin');
  });

  test('a Google key never picks a token URL', async ({ expect, onTestFinished }) => {
    const trap = await Relay.start(backend.port);
    onTestFinished(() => trap.stop());
    const url = `https://127.0.0.1:${trap.port}`;
    const cluster = add('gke');
    const key = { ...JSON.parse(cluster.secretData['key.json'] ?? ''), token_uri: url };
    const external = { type: 'external_account', token_url: url, credential_source: { url } };
    const shop = await register(sandbox, cluster, unpolled);
    await shop.setInput({ 'key.json': JSON.stringify(external) });
    expect((await shop.until('ProviderSynced', 'False', 'InvalidSecret')).message).toContain('not service_account');

    await shop.setInput({ 'key.json': JSON.stringify(key) });
    await shop.until('ProviderSynced', 'True');
    await shop.ready();
    expect(trap.connections).toBe(0);
  });
});

rig.testAftermath();

import { describe, test } from 'vitest';
import { parse } from 'yaml';
import { type ApiServer, eventually, type Json, startSandbox } from '../sandbox/index.ts';
import { renderKubeconfig } from '../sandbox/kubeconfig.ts';
import { conditionOf, register, Registration } from '../support/registration.ts';
import { more, Rig } from '../support/rig.ts';

const sandbox = await startSandbox();
const rig = await Rig.on(sandbox);
const { clouds, hub } = sandbox;
const [garden, seed] = await Promise.all([
  sandbox.startWorkload('garden'),
  sandbox.startWorkload('seed'),
  rig.startOperator({ args: ['--selector', '!shard'] }),
]);

const messageOf = (object: Json) => conditionOf(object, 'Ready').message;

async function adminOf(server: ApiServer): Promise<string> {
  return server.kubeconfigFor(await server.authority.issueClient({ user: 'admin', groups: ['system:masters'] }));
}

async function store(server: ApiServer, namespace: string, name: string, kubeconfig: string): Promise<void> {
  await server.apply([
    { apiVersion: 'v1', kind: 'Namespace', metadata: { name: namespace } },
    { apiVersion: 'v1', kind: 'Secret', metadata: { namespace, name }, stringData: { kubeconfig } },
  ]);
}

/** Registers a cluster whose Secret has its own name, in the namesake of its namespace in the parent. No poll comes. */
async function registerChild(namespace: string, name: string, parent: string, fields = {}): Promise<Registration> {
  await hub.apply({
    apiVersion: 'mooring.dev/v1alpha1',
    kind: 'ExternalCluster',
    metadata: { namespace, name },
    spec: {
      kubeconfig: { secretRef: { name }, from: { cluster: parent, namespace }, ...fields },
      interval: '1h',
      health: { interval: '1s' },
    },
  });
  return new Registration(hub, namespace, name);
}

/** A stand-in whose kubeconfig lies in the garden. Nothing is registered yet. */
async function planted() {
  const [namespace, backend] = [await sandbox.namespace(), await rig.standIn()];
  await store(garden, namespace, 'shop', rig.kubeconfigFor(backend));
  const registerGarden = async (options = {}) =>
    register(sandbox, await adminOf(garden), { namespace, name: 'garden', ...options });
  return { namespace, backend, registerGarden };
}

describe.concurrent('from', () => {
  test('reads along a chain of real API servers, and again at once after a 401', async ({ expect }) => {
    const namespace = await sandbox.namespace();
    const shoot = await sandbox.startWorkload('shoot');
    const as = async (name: string) =>
      shoot.kubeconfigFor({ token: rig.unspeakable(await shoot.serviceAccountToken('default', name)) });
    await store(garden, namespace, 'seed', await adminOf(seed));
    await store(seed, namespace, 'shoot', await as('first'));

    // The last link comes first.
    const shop = await registerChild(namespace, 'shoot', 'seed');
    const middle = await registerChild(namespace, 'seed', 'garden');
    await register(sandbox, await adminOf(garden), { namespace, name: 'garden' });
    expect((await middle.ready()).status.endpoint).toBe(seed.url);
    expect((await shop.ready()).status).toMatchObject({ phase: 'Running', endpoint: shoot.url });
    expect(await rig.whoami(shop)).toBe('system:serviceaccount:default:first');

    const before = rig.reasons(shop, 'Ready');
    await store(seed, namespace, 'shoot', await as('second'));
    await shoot.delete('ServiceAccount', 'default/first');
    await eventually(() => rig.kubeconfigs(shop).length > 1);
    expect(await rig.whoami(shop)).toBe('system:serviceaccount:default:second');
    expect(rig.reasons(shop, 'Ready')).toEqual(before);
    for (const parent of [garden, seed]) expect(await parent.writes({ user: 'admin', namespace })).toEqual([]);
  });

  test('reads at each poll, and through a cloud cluster too', async ({ expect }) => {
    const { namespace, backend } = await planted();
    await register(sandbox, clouds.addCluster('eks', { backend: garden }), { namespace, name: 'garden' });
    const shop = await registerChild(namespace, 'shop', 'garden');
    await shop.edit({ interval: '5s' });
    await shop.ready();

    await store(garden, namespace, 'shop', rig.kubeconfigFor(backend, { user: 'second' }));
    await eventually(async () => expect((await shop.get()).status.identity).toBe('second'));
    await garden.delete('Secret', `${namespace}/shop`);
    expect((await shop.until('ProviderSynced', 'False', 'SecretNotFound')).message).toContain(
      `Secret ${namespace}/shop of cluster garden does not exist`,
    );
    expect(await rig.whoami(shop)).toBe('second');
  });

  test('reads again as a token nears its end, with no 401 to tell of it', async ({ expect }) => {
    const { namespace, backend, registerGarden } = await planted();
    const iat = Math.floor(Date.now() / 1000);
    const claims = Buffer.from(JSON.stringify({ iat, exp: iat + 10 })).toString('base64url');
    const token = rig.unspeakable(`e30.${claims}.signature`);
    backend.tokens.set(token, 'first');
    await store(garden, namespace, 'shop', renderKubeconfig(backend, { token }));
    await registerGarden();
    const shop = await registerChild(namespace, 'shop', 'garden');
    await eventually(async () => (await shop.get()).status.identity === 'first');
    await store(garden, namespace, 'shop', rig.kubeconfigFor(backend));
    await eventually(async () => expect((await shop.ready()).status.identity).toBe('admin'));
  });

  test('a cycle is refused, until it is broken', async ({ expect }) => {
    const { namespace, registerGarden } = await planted();
    const shop = await registerChild(namespace, 'shop', 'garden');
    const parent = await registerChild(namespace, 'garden', 'shop');
    expect(messageOf(await parent.notReady('NotPermitted'))).toContain('cycle (garden -> shop -> garden)');
    expect(messageOf(await shop.notReady('NotPermitted'))).toContain('cycle (shop -> garden -> shop)');

    await registerGarden();
    await shop.ready();
  });

  test('a missing, paused or deleted parent is named, and the output stays', async ({ expect }) => {
    const { namespace, registerGarden } = await planted();
    // A namesake in another namespace is no parent.
    await (await register(sandbox, await adminOf(garden), { name: 'garden' })).ready();
    const shop = await registerChild(namespace, 'shop', 'garden');
    expect(messageOf(await shop.notReady('SecretNotFound'))).toContain('ExternalCluster garden does not exist');
    const parent = await registerGarden();
    await shop.ready();

    await parent.edit({ paused: true });
    expect((await shop.until('ProviderSynced', 'False', 'NotPermitted')).message).toContain('set its paused to false');
    await parent.edit({ paused: false });
    await shop.until('ProviderSynced', 'True');

    await parent.delete();
    await shop.until('ProviderSynced', 'False', 'SecretNotFound');
    await shop.ready();
    expect(await rig.whoami(shop)).toBe('admin');
  });

  test('a parent that is down is an outage, which leaves the child Ready and Running', async ({ expect }) => {
    const { namespace } = await planted();
    const cluster = clouds.addCluster('eks', { backend: garden });
    await register(sandbox, cluster, { namespace, name: 'garden', spec: { interval: '5s' } });
    const shop = await registerChild(namespace, 'shop', 'garden');
    await shop.ready();

    const down = await rig.standIn();
    down.stop();
    cluster.backend = down;
    expect((await shop.until('ProviderSynced', 'False', 'CloudUnavailable')).message).toContain('of cluster garden');
    expect((await shop.ready()).status.phase).toBe('Running');
    cluster.backend = garden;
    await shop.until('ProviderSynced', 'True');
  });

  test('a parent that may not read the Secret says so, and heals', async ({ expect }) => {
    const { namespace } = await planted();
    const token = rig.unspeakable(await garden.serviceAccountToken(namespace, 'reader'));
    await register(sandbox, garden.kubeconfigFor({ token }), { namespace, name: 'garden' });
    const shop = await registerChild(namespace, 'shop', 'garden');
    expect(messageOf(await shop.notReady('AuthorizationFailed'))).toContain('get Secrets there');

    const account = `--serviceaccount=${namespace}:reader`;
    await garden.kubectl(['create', 'rolebinding', 'reader', '-n', namespace, '--clusterrole=edit', account]);
    await shop.ready();
  });

  test('a parent in another shard serves, and is not written to', async ({ expect }) => {
    const { namespace, backend, registerGarden } = await planted();
    const parent = await registerGarden({ labels: { shard: 'other' } });
    const shop = await registerChild(namespace, 'shop', 'garden');
    await shop.ready();

    const revoked = await shop.token();
    await store(garden, namespace, 'shop', rig.kubeconfigFor(backend, { user: 'second' }));
    backend.tokens.delete(revoked);
    await eventually(async () => expect((await shop.get()).status.identity).toBe('second'));
    const { metadata, status } = await parent.get();
    expect([metadata.finalizers, status?.conditions, await parent.secret()].filter(Boolean)).toEqual([]);
  });

  test('reads the internal Secret too', async ({ expect }) => {
    const { namespace, backend, registerGarden } = await planted();
    await store(garden, namespace, 'internal', rig.kubeconfigFor(await rig.standIn(), { user: 'insider' }));
    await registerGarden();
    const shop = await registerChild(namespace, 'shop', 'garden', { internalSecretRef: { name: 'internal' } });
    expect((await shop.ready()).status).toMatchObject({ identity: 'insider', endpoint: backend.url });
  });
});

describe.concurrent('a serviceAccount output', () => {
  const outputs = [{ name: 'kubeconfig', serviceAccount: { clusterRole: 'view' } }];

  test("never pairs one cluster's token with another's address", async ({ expect }) => {
    const shop = await register(sandbox, await adminOf(garden), { spec: { outputs } });
    await shop.ready();
    const token = await shop.token();
    await shop.setInput({ value: await adminOf(seed) });
    await eventually(async () => (await shop.token()) !== token);
    const pairs = () =>
      rig.kubeconfigs(shop).map(({ clusters, users }) => [clusters[0].cluster.server, users[0].user.token === token]);
    await eventually(() =>
      expect(pairs()).toEqual([
        [garden.url, true],
        [seed.url, false],
      ]),
    );
  });

  test('is revoked before an input that it shares is deleted as unused', async ({ expect }) => {
    const shop = await register(sandbox, await adminOf(garden), { spec: { outputs } });
    await shop.ready();
    const { namespace } = shop;
    const spec = { kubeconfig: { secretRef: { name: 'shop-input' } } };
    const other = await register(sandbox, '', { namespace, name: 'other', spec });
    await other.ready();
    await hub.patch('Secret', `${shop.key}-input`, {
      metadata: { labels: { 'mooring.dev/delete-when-unused': 'true' } },
    });
    // Out of every shard, it is as if it were further back in the queue.
    await hub.patch('ExternalCluster', shop.key, { metadata: { labels: { shard: 'none' } } });
    await hub.delete('ExternalCluster', shop.key);
    await other.delete();
    await hub.patch('ExternalCluster', shop.key, { metadata: { labels: { shard: null } } });
    await eventually(async () => (await shop.get()) === undefined);
    expect(await garden.get('ServiceAccount', `mooring-system/mooring.${namespace}.shop.kubeconfig`)).toBeUndefined();
    expect(await hub.get('Secret', `${shop.key}-input`)).toBeUndefined();
  });
});

describe.concurrent('internalSecretRef', () => {
  /** Two ways into one cluster. */
  async function twoWays() {
    const [outside, inside] = [await rig.standIn(), await rig.standIn()];
    inside.uid = outside.uid;
    const namespace = await sandbox.namespace();
    const kubeconfig = { secretRef: { name: 'shop-input' }, internalSecretRef: { name: 'internal' } };
    const start = () => register(sandbox, rig.kubeconfigFor(outside), { namespace, spec: { kubeconfig } });
    const setInternal = (url = inside.url) =>
      store(hub, namespace, 'internal', rig.kubeconfigFor(inside, { user: 'insider', url }));
    return { outside, inside, start, setInternal };
  }

  test("serves the operator while it exists, and the output always has secretRef's address", async ({ expect }) => {
    const { outside, inside, start, setInternal } = await twoWays();
    const shop = await start();
    const knownAs = (identity: string) => eventually(async () => (await shop.ready()).status.identity === identity);
    await knownAs('admin');

    await setInternal(`https://localhost:${inside.port}`);
    await knownAs('insider');
    const before = outside.requests;
    await more(2, () => inside.requestsTo('/readyz'));
    expect(outside.requests).toBe(before);
    expect((await shop.get()).status.endpoint).toBe(outside.url);

    await hub.delete('Secret', `${shop.namespace}/internal`);
    await knownAs('admin');
    expect(rig.kubeconfigs(shop).map(({ clusters }) => clusters[0].cluster.server)).toEqual([outside.url]);
    expect([rig.sinceReady(shop), await shop.events()]).toEqual([['Ready'], []]);
  });

  test('is passed over while its name does not resolve', async ({ expect }) => {
    const { inside, start, setInternal } = await twoWays();
    await setInternal(`https://${clouds.route(inside.port)}`);
    expect((await (await start()).ready()).status.identity).toBe('admin');
    expect(inside.handshakes).toBe(0);
  });

  test('is the Secret that a 401 names, while the output is written all the same', async ({ expect }) => {
    const { outside, inside, start, setInternal } = await twoWays();
    await setInternal();
    inside.tokens.clear();
    const shop = await start();
    expect(messageOf(await shop.notReady('Unauthorized'))).toContain('in Secret internal');
    expect(parse(await shop.kubeconfig()).clusters[0].cluster.server).toBe(outside.url);
    await setInternal();
    await shop.ready();
  });
});

rig.testAftermath();

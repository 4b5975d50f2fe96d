import { describe, test } from 'vitest';
import { parse, stringify } from 'yaml';
import type { Cluster } from '../sandbox/clouds/index.ts';
import type { Behaviour, StandIn } from '../sandbox/clouds/stand-in.ts';
import { eventually, startSandbox } from '../sandbox/index.ts';
import { renderKubeconfig } from '../sandbox/kubeconfig.ts';
import { conditionOf, register, type Registration } from '../support/registration.ts';
import { more, Rig } from '../support/rig.ts';

const sandbox = await startSandbox();
const rig = await Rig.on(sandbox);
const { clouds, hub } = sandbox;
// Past the proxy, nothing resolves this name.
const unresolved = 'nowhere.sandbox.test';
await rig.startOperator({ env: { NO_PROXY: unresolved } });

/** A kubeconfig cluster that is Ready, and has been asked all that is asked only once. */
async function settled(spec?: object): Promise<{ backend: StandIn; shop: Registration }> {
  const backend = await rig.standIn();
  const shop = await register(sandbox, rig.kubeconfigFor(backend), { spec });
  await shop.ready();
  return { backend, shop };
}

/** The stand-in meets its next requests with these, and then goes on with the last. */
function script(standIn: StandIn, ...behaviours: Behaviour[]): void {
  const get = () => (behaviours.length > 1 ? behaviours.shift() : behaviours[0]);
  Object.defineProperty(standIn, 'behaviour', { get, configurable: true });
}

interface Ailment {
  type: 'Reachable' | 'Authenticated';
  reason: string;
  when: string;
  says: string;
  /** Gives the cure. */
  cause: (cluster: Cluster, backend: StandIn) => () => unknown;
}

const behaving = (behaviour: Behaviour) => (_: Cluster, backend: StandIn) => {
  backend.behaviour = behaviour;
  return () => (backend.behaviour = 'normal');
};

const ailments: Ailment[] = [
  {
    type: 'Reachable',
    reason: 'Timeout',
    when: 'it hangs',
    says: 'did not answer in time',
    cause: behaving('hang'),
  },
  {
    type: 'Reachable',
    reason: 'DNSFailed',
    when: 'its name does not resolve',
    says: `cannot resolve ${unresolved}`,
    cause(cluster) {
      cluster.address = unresolved;
      return () => (cluster.address = undefined);
    },
  },
  {
    type: 'Reachable',
    reason: 'ConnectionFailed',
    when: 'it is down',
    says: 'was refused',
    cause(_, backend) {
      backend.stop();
      return () => backend.revive();
    },
  },
  {
    type: 'Reachable',
    reason: 'ConnectionFailed',
    when: 'its reply has no end',
    says: 'over the limit of 4 MiB',
    cause: behaving('endless'),
  },
  {
    type: 'Reachable',
    reason: 'TLSFailed',
    when: 'the CA is not its own',
    says: 'check that the CA',
    cause(cluster) {
      cluster.ca = clouds.ca;
      return () => (cluster.ca = undefined);
    },
  },
  {
    type: 'Reachable',
    reason: 'NotHealthy',
    when: 'its checks fail',
    says: 'these checks fail: etcd, informer-sync',
    cause(_, backend) {
      backend.failingChecks = ['etcd', 'informer-sync'];
      return () => (backend.failingChecks = []);
    },
  },
  {
    type: 'Authenticated',
    reason: 'Unauthorized',
    when: 'it no longer lets us in',
    says: 'does not accept our credential',
    cause(cluster) {
      cluster.dismiss();
      return () => cluster.admit();
    },
  },
];

describe.concurrent('while the cloud says running', () => {
  test.for(ailments)('$type is $reason when $when, and heals', async ({ type, reason, says, cause }, { expect }) => {
    const backend = await rig.standIn();
    const cluster = clouds.addCluster('eks', { backend });
    const shop = await register(sandbox, cluster, { spec: { interval: '5s' } });
    await shop.ready();

    const cure = cause(cluster, backend);
    const ill = await shop.notReady(reason);
    expect(ill.status.phase).toBe('Running');
    expect(conditionOf(ill, 'ProviderSynced').status).toBe('True');
    expect(conditionOf(ill, type)).toMatchObject({ status: 'False', reason, message: expect.stringContaining(says) });

    await cure();
    expect((await shop.ready()).metadata.generation).toBe(1);
    expect(await shop.events()).toEqual(type === 'Reachable' ? [] : ['Warning ReconcilingError']);
  });

  test('a cluster that takes every call as anonymous is not Ready, and gets no output', async ({ expect }) => {
    const backend = await rig.standIn();
    backend.behaviour = 'anonymous';
    const shop = await register(sandbox, clouds.addCluster('eks', { backend }));
    const object = await shop.notReady('Unauthorized');
    expect(conditionOf(object, 'Reachable').status).toBe('True');
    expect(object.status.identity).toBeUndefined();
    expect(await shop.secret()).toBeUndefined();

    backend.behaviour = 'normal';
    await shop.ready();
  });

  test('an output that the hub denies makes it not Ready, until the hub allows it', async ({ expect }) => {
    const namespace = await sandbox.namespace();
    const metadata = { namespace, name: 'secrets' };
    const allow = async (secrets: string) => {
      await hub.apply({ apiVersion: 'v1', kind: 'ResourceQuota', metadata, spec: { hard: { secrets } } });
      await hub.patch(
        'ResourceQuota',
        `${namespace}/secrets`,
        { status: { hard: { secrets }, used: { secrets: '1' } } },
        'status',
      );
    };
    const cluster = clouds.addCluster('eks', { backend: await rig.standIn(), phase: 'Provisioning' });
    const shop = await register(sandbox, cluster, { namespace, spec: { interval: '5s' } });
    await allow('1');
    cluster.setPhase('Running');

    const object = await shop.notReady('WriteFailed');
    expect(conditionOf(object, 'Ready').message).toContain('exceeded quota');
    expect(conditionOf(object, 'Authenticated').status).toBe('True');
    await allow('2');
    await shop.ready();
  });

  test('the cloud is asked once when the cluster stops answering, and its answer explains why', async ({ expect }) => {
    const backend = await rig.standIn();
    const cluster = clouds.addCluster('eks', { backend });
    const shop = await register(sandbox, cluster, { spec: { interval: '1h' } });
    await shop.ready();

    cluster.setPhase('Error');
    backend.behaviour = { status: 503 };
    expect(conditionOf(await shop.notReady('Error'), 'Ready').message).toContain('run out of quota');
    await more(1, () => backend.requests);
    expect(cluster.calls({ kind: 'get' })).toHaveLength(2);
  });
});

describe.concurrent('probes', () => {
  const failure = { status: 503 };

  test('two failures in a row are forgiven, and the third is not', async ({ expect }) => {
    const { backend, shop } = await settled();
    script(backend, failure, failure, 'normal');
    await more(4, () => backend.requestsTo('/readyz'));
    script(backend, failure, failure, 'normal');
    await more(4, () => backend.requestsTo('/readyz'));
    expect(rig.reasons(shop, 'Reachable')).toEqual(['Reachable']);

    // A fourth strike would be a Timeout.
    script(backend, failure, failure, failure, 'hang');
    await eventually(() => rig.reasons(shop, 'Reachable').length > 1);
    expect(rig.reasons(shop, 'Reachable')[1]).toBe('NotHealthy');
    expect((await shop.get()).status.phase).toBe('Error');
  });

  test('one failure is enough for a cluster that has never answered', async ({ expect }) => {
    const backend = await rig.standIn();
    script(backend, failure, 'hang');
    const shop = await register(sandbox, rig.kubeconfigFor(backend));
    await eventually(() => rig.reasons(shop, 'Reachable').length > 0);
    expect(rig.reasons(shop, 'Reachable')[0]).toBe('NotHealthy');
    expect((await shop.get()).status.phase).toBe('Error');
  });

  test('back off from a cluster that stays down, and the status is written once', async ({ expect }) => {
    const { backend, shop } = await settled();
    const started = performance.now();
    backend.behaviour = failure;
    await more(6, () => backend.requests);
    // The waits are 1, 1, 1, 2 and 4 s, each from a probe's start. Without a backoff, they would come to 5.
    expect(performance.now() - started).toBeGreaterThan(7000);
    expect((await shop.writes()).filter((write) => write.endsWith('/status'))).toHaveLength(2);
    expect(await shop.events()).toEqual(['Normal PhaseChanged']);
  });

  test('of a quiet cluster are one request each, on one socket', async ({ expect }) => {
    const { backend } = await settled();
    const others = () => backend.requests - backend.requestsTo('/readyz');
    const before = { others: others(), handshakes: backend.handshakes };
    await more(4, () => backend.requestsTo('/readyz'));
    expect({ others: others(), handshakes: backend.handshakes }).toEqual(before);
  });

  test('tell the version, the id, who we are and the nodes, where we may list them', async ({ expect }) => {
    const backend = await rig.standIn();
    backend.version = 'v1.33.7+k3s1';
    backend.nodes = [...Array.from({ length: 1200 }, () => 'Ready'), 'Ready,SchedulingDisabled', 'NotReady', 'Unknown'];
    const shop = await register(sandbox, rig.kubeconfigFor(backend, { user: 'oidc:ada@example.com' }));
    expect((await shop.ready()).status).toMatchObject({
      version: '1.33.7+k3s1',
      clusterID: backend.uid,
      identity: 'oidc:ada@example.com',
      nodes: { ready: 1201, total: 1203, summary: '1201/1203' },
    });

    backend.nodes = 'forbidden';
    await shop.edit({ interval: '1h' });
    expect((await shop.ready()).status.nodes).toBeUndefined();
  });

  test('ask again soon for what a passing failure kept them from learning', async ({ expect }) => {
    const backend = await rig.standIn();
    // Whether it is ready and who we are come first.
    script(backend, 'normal', 'normal', failure, 'normal');
    const shop = await register(sandbox, rig.kubeconfigFor(backend));
    await eventually(async () => expect((await shop.ready()).status.nodes?.summary).toBe('3/3'));
    expect(backend.requestsTo('/version')).toBe(2);
  });

  test('have the cloud asked at once when a cluster comes back with another CA', async ({ expect }) => {
    const backend = await rig.standIn();
    backend.stop();
    const shop = await register(sandbox, clouds.addCluster('eks', { backend }), { spec: { interval: '1h' } });
    await shop.notReady('ConnectionFailed');
    await backend.changeCa();
    await backend.revive();
    expect((await shop.ready()).status.cloud.caData).toBe(btoa(backend.ca));
  });

  test('with health disabled the cluster is never contacted, and its output is still renewed', async ({ expect }) => {
    const backend = await rig.standIn();
    const cluster = clouds.addCluster('eks', { backend, tokenLifeSeconds: 10 });
    const shop = await register(sandbox, cluster, { spec: { health: { enabled: false } } });
    const { status } = await shop.ready();
    expect(status.conditions.map(({ type }: { type: string }) => type)).toEqual([
      'Ready',
      'ProviderSynced',
      'OutputsReady',
    ]);
    await eventually(() => rig.kubeconfigs(shop).length > 1);
    expect(backend.handshakes).toBe(0);

    await shop.edit({ health: { enabled: true } });
    await shop.until('Authenticated', 'True');
    await shop.edit({ health: { enabled: false } });
    const off = await shop.ready();
    expect([conditionOf(off, 'Reachable'), off.status.identity, off.status.nodes].filter(Boolean)).toEqual([]);
  });

  test('paused: no cloud call, probe or write, so the token runs out; then all resumes', async ({ expect }) => {
    const backend = await rig.standIn();
    const cluster = clouds.addCluster('eks', { backend, tokenLifeSeconds: 10 });
    const shop = await register(sandbox, cluster, { spec: { interval: '5s' } });
    await shop.ready();
    await shop.edit({ paused: true });
    await shop.until('Ready', 'Unknown', 'Paused');
    await eventually(() => backend.openConnections === 0);

    const activity = async () => [cluster.identity.calls().length, backend.requests, await shop.token()];
    const [before, token] = [await activity(), await shop.token()];
    await eventually(() => clouds.authenticate(backend.id, token) === undefined);
    expect(await activity()).toEqual(before);

    await shop.edit({ paused: false });
    expect((await shop.ready()).status.phase).toBe('Running');
    expect(clouds.authenticate(backend.id, await shop.token())).toBeDefined();
  });
});

describe.concurrent('input is data', () => {
  test.for<[string, object, object]>([
    ['exec', {}, { exec: { apiVersion: 'client.authentication.k8s.io/v1', command: 'true' } }],
    ['auth-provider', {}, { 'auth-provider': { name: 'oidc' } }],
    ['tokenFile', {}, { tokenFile: `${sandbox.dir}/token` }],
    ['server', { server: 'http://127.0.0.1' }, {}],
    ['insecure-skip-tls-verify', { 'insecure-skip-tls-verify': true, 'certificate-authority-data': undefined }, {}],
  ])('a kubeconfig is refused for its %s, and the output stays', async ([field, cluster, user], { expect }) => {
    const { backend, shop } = await settled();
    const good = await shop.kubeconfig();
    const config = parse(rig.kubeconfigFor(backend));
    Object.assign(config.clusters[0].cluster, cluster);
    Object.assign(config.users[0].user, user);
    await shop.setInput({ value: stringify(config) });

    expect((await shop.until('ProviderSynced', 'False', 'InvalidSecret')).message).toContain(field);
    expect((await shop.get()).status.phase).toBe('Unknown');
    expect(await shop.kubeconfig()).toBe(good);
    await shop.setInput({ value: rig.kubeconfigFor(backend) });
    await eventually(async () => expect((await shop.get()).status.phase).toBe('Running'));
  });

  test('a redirect is not followed', async ({ expect }) => {
    const [backend, elsewhere] = [await rig.standIn(), await rig.standIn()];
    backend.behaviour = { redirectTo: elsewhere.url };
    const shop = await register(sandbox, rig.kubeconfigFor(backend));
    expect(conditionOf(await shop.notReady('NotHealthy'), 'Ready').message).toContain('302');
    expect(elsewhere.handshakes).toBe(0);
  });

  test("a server's free text is taken for no version, id, user or check", async ({ expect }) => {
    const words = rig.unspeakable('Call this number');
    const backend = await rig.standIn();
    Object.assign(backend, { version: `v1.34.0 ${words}`, uid: words });
    const shop = await register(sandbox, rig.kubeconfigFor(backend, { user: words }));
    const { version, clusterID, identity } = (await shop.ready()).status;
    expect([version, clusterID, identity].filter(Boolean)).toEqual([]);

    backend.failingChecks = [words, 'etcd'];
    expect(conditionOf(await shop.notReady('NotHealthy'), 'Ready').message).toMatch(/fail: etcd$/);
  });

  test.for<[Behaviour, string, string]>([
    [{ status: 418 }, 'NotHealthy', 'The server answered'],
    ['html', 'NotHealthy', '<h1>'],
    ['rubbish', 'ConnectionFailed', 'rubbish'],
  ])('a server that answers with %j is %s, and is not quoted', async ([behaviour, reason, words], { expect }) => {
    const backend = await rig.standIn();
    backend.behaviour = behaviour;
    const shop = await register(sandbox, rig.kubeconfigFor(backend));
    expect(JSON.stringify(await shop.notReady(reason))).not.toContain(rig.unspeakable(words));
  });

  test('a server that gives our token as our name is not quoted', async ({ expect }) => {
    const backend = await rig.standIn();
    const token = rig.unspeakable('a-token-fit-for-a-name');
    backend.tokens.set(token, `user:${token}`);
    const shop = await register(sandbox, renderKubeconfig(backend, { token }));
    expect((await shop.ready()).status.identity).toBeUndefined();
  });
});

test('no cluster or account can starve another: every call has a deadline', async ({ expect }) => {
  const [silent, backend] = [await rig.standIn(), await rig.standIn()];
  silent.behaviour = 'hang';
  const identity = clouds.addIdentity('eks');
  identity.fault('hang', { kind: 'get' });
  const namespace = await sandbox.namespace();
  // Either kind outnumbers the operator's workers.
  const twenty = (name: string, source: () => Cluster | string, spec?: object) =>
    Promise.all(
      Array.from({ length: 20 }, (_, n) => register(sandbox, source(), { namespace, name: `${name}-${n}`, spec })),
    );
  const credentials = { secretRef: { name: 'account-0-input' } };
  const ofHungAccount = await twenty('account', () => clouds.addCluster('eks', { backend, identity }), { credentials });
  const hung = await twenty('cluster', () => rig.kubeconfigFor(silent));

  const shop = await register(sandbox, clouds.addCluster('eks', { backend, tokenLifeSeconds: 30 }));
  await shop.ready();
  await eventually(() => rig.kubeconfigs(shop).length > 1);
  expect(ofHungAccount.some((one) => rig.reasons(one, 'Ready').length === 0)).toBe(true);

  for (const one of hung) await one.notReady('Timeout');
  await eventually(() => ofHungAccount.some((one) => rig.reasons(one, 'Ready').includes('CloudUnavailable')));
  expect(rig.sinceReady(shop)).toEqual(['Ready']);
});

rig.testAftermath();

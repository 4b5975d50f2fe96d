import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'vitest';
import { parse } from 'yaml';
import { type CloudName, cloudNames, type Cluster, type Phase } from '../sandbox/clouds/index.ts';
import { eventually, type Json, startSandbox } from '../sandbox/index.ts';
import { tempDir } from '../sandbox/process.ts';
import { conditionOf, register, type Registration } from '../support/registration.ts';
import { more, Rig } from '../support/rig.ts';

const sandbox = await startSandbox();
const rig = await Rig.on(sandbox);
const { clouds, hub } = sandbox;
// Past the proxy, nothing resolves this name.
const unresolved = 'private.sandbox.test';
// The only program that the operator could find leaves a mark if it is run.
const programs = tempDir();
writeFileSync(join(programs, 'kubelogin'), '#!/bin/sh\n: > "$0.ran"\n', { mode: 0o755 });
await rig.startOperator({ env: { NO_PROXY: unresolved, PATH: programs } });
const backend = await rig.standIn();

const often = { spec: { interval: '5s' } };
const add = (cloud: CloudName, options = {}) => clouds.addCluster(cloud, { backend, ...options });
const polls = (cluster: Cluster) => () => cluster.calls({ kind: 'get' }).length;
const messageOf = (object: Json) => conditionOf(object, 'Ready').message;
const clusterIn = async (shop: Registration) => parse(await shop.kubeconfig()).clusters[0].cluster;

function inPhase(shop: Registration, phase: Phase): Promise<Json> {
  return eventually(async () => {
    const object = await shop.get();
    return object.status?.phase === phase && object;
  });
}

interface Trouble {
  reason: string;
  cloud: CloudName;
  phase: Phase;
  /** Of Ready. */
  ready: string;
  event: string;
  says: string;
  /** Gives the mend. */
  cause: (cluster: Cluster, shop: Registration) => Promise<() => unknown>;
}

const troubles: Trouble[] = [
  {
    reason: 'SecretNotFound',
    cloud: 'gke',
    phase: 'Unknown',
    ready: 'Ready',
    event: 'ReconcilingError',
    says: 'Secret shop-input does not exist',
    async cause(cluster, shop) {
      await hub.delete('Secret', `${shop.key}-input`);
      return () => shop.setInput(cluster.secretData);
    },
  },
  {
    reason: 'InvalidSecret',
    cloud: 'eks',
    phase: 'Unknown',
    ready: 'Ready',
    event: 'ReconcilingError',
    says: 'AWS_SECRET_ACCESS_KEY is missing or empty',
    async cause(cluster, shop) {
      await shop.setInput({ ...cluster.secretData, AWS_SECRET_ACCESS_KEY: '' });
      return () => shop.setInput(cluster.secretData);
    },
  },
  {
    reason: 'AuthenticationFailed',
    cloud: 'aks',
    phase: 'Unknown',
    ready: 'Ready',
    event: 'ReconcilingError',
    says: 'must hold an unexpired client secret',
    async cause(cluster, shop) {
      await shop.setInput({ ...cluster.secretData, AZURE_CLIENT_SECRET: rig.unspeakable('abc8Q~mistyped') });
      return () => shop.setInput(cluster.secretData);
    },
  },
  {
    reason: 'AuthorizationFailed',
    cloud: 'eks',
    phase: 'Unknown',
    ready: 'Ready',
    event: 'AuthorizationFailed',
    says: 'allow it eks:DescribeCluster',
    cause: async (cluster) => cluster.identity.deny('get'),
  },
  {
    reason: 'ResourceNotFound',
    cloud: 'aks',
    phase: 'Error',
    ready: 'ResourceNotFound',
    event: 'ResourceNotFound',
    says: 'has no',
    cause: async (cluster) => cluster.fault({ status: 404 }),
  },
  {
    reason: 'Throttled',
    cloud: 'aks',
    phase: 'Running',
    ready: 'Ready',
    event: 'ReconcilingError',
    says: 'is throttling this identity',
    cause: async (cluster) => cluster.fault({ status: 429, retryAfterSeconds: 1 }),
  },
  {
    reason: 'CloudUnavailable',
    cloud: 'gke',
    phase: 'Running',
    ready: 'Ready',
    event: 'ReconcilingError',
    says: 'the GKE API answered with 503',
    cause: async (cluster) => cluster.fault({ status: 503 }),
  },
];

describe.concurrent('the cloud and the status', () => {
  test.for([
    ['gke', ['Reconciling', 'Warning', 'Error', 'Deleting']],
    ['eks', ['Unknown', 'Warning', 'Reconciling', 'Deleting']],
    ['aks', ['Starting', 'Reconciling', 'Error', 'Stopping']],
  ] as const)('%s: a cluster that answers is Ready, except on its way out', async ([cloud, phases], { expect }) => {
    const cluster = add(cloud);
    const shop = await register(sandbox, cluster, often);
    await shop.ready();
    for (const phase of phases) {
      cluster.setPhase(phase);
      const object = await inPhase(shop, phase);
      expect(conditionOf(object, 'Ready').reason).toBe(phase === phases.at(-1) ? phase : 'Ready');
    }
    await eventually(async () => expect(await shop.events()).toEqual(phases.map(() => 'Normal PhaseChanged')));
  });

  test.for(troubles)('$reason gives the phase $phase and one warning, and heals', async (trouble, { expect }) => {
    const { reason, cloud, phase, ready, event, says, cause } = trouble;
    const own = await rig.standIn();
    const cluster = add(cloud, { backend: own });
    const shop = await register(sandbox, cluster, often);
    const healthy = (await shop.surveyed()).status;

    const mend = await cause(cluster, shop);
    expect((await shop.until('ProviderSynced', 'False', reason)).message).toContain(says);
    expect((await shop.get()).status).toEqual({ ...healthy, phase, conditions: expect.anything() });
    expect(await rig.whoami(shop)).toBe(cluster.identity.username);
    // Long enough for two more tries.
    await more(4, () => own.requests);

    await mend();
    await shop.until('ProviderSynced', 'True');
    expect((await shop.ready()).status.phase).toBe('Running');
    expect(new Set(rig.sinceReady(shop))).toEqual(new Set(['Ready', ready]));
    const changes = phase === 'Running' ? [] : ['Normal PhaseChanged', 'Normal PhaseChanged'];
    await eventually(async () => expect(await shop.events()).toEqual([...changes, `Warning ${event}`]));
  });

  test('an outage keeps the last phase, and is the cause only where nothing is known', async ({ expect }) => {
    const [stopped, unseen] = [add('aks', { phase: 'Stopped' }), add('eks')];
    const restore = unseen.fault({ status: 500 });
    const [first, second] = [await register(sandbox, stopped, often), await register(sandbox, unseen, often)];
    await first.notReady('Stopped');
    stopped.fault({ status: 500 });
    await first.until('ProviderSynced', 'False', 'CloudUnavailable');
    expect((await first.notReady('Stopped')).status.phase).toBe('Stopped');

    expect((await second.notReady('CloudUnavailable')).status).toMatchObject({ phase: 'Unknown', outputs: [] });
    restore();
    await second.ready();
  });

  test('the cloud is asked at the interval, and in a transition at least every 10 s', async ({ expect }) => {
    const [steady, rising] = [add('eks'), add('eks', { phase: 'Provisioning' })];
    const rarely = { spec: { interval: '1h' } };
    const [first, second] = [await register(sandbox, steady, rarely), await register(sandbox, rising, rarely)];
    await first.ready();
    await second.notReady('Provisioning');
    rising.setPhase('Running');
    await second.ready();
    expect(polls(steady)()).toBe(1);
  });

  test.for(cloudNames)('%s: a new CA and address are followed within one poll', async (cloud, { expect }) => {
    const [old, next] = [await rig.standIn(), await rig.standIn()];
    await next.changeCa();
    const cluster = add(cloud, { backend: old });
    const shop = await register(sandbox, cluster, often);
    const { clusterID } = (await shop.ready()).status;

    // The old server goes on taking the token, so only the poll can tell.
    old.tokens.set(await shop.token(), cluster.identity.username);
    const before = polls(cluster)();
    cluster.backend = next;
    cluster.ca = clouds.ca + next.ca;
    await eventually(() => rig.kubeconfigs(shop).length > 1);
    expect(polls(cluster)() - before).toBeLessThanOrEqual(2);
    const [first, second] = rig.kubeconfigs(shop);
    expect(second.users).toEqual(first.users);
    expect(await clusterIn(shop)).toEqual({ server: next.url, 'certificate-authority-data': btoa(cluster.ca) });
    expect(await rig.whoami(shop)).toBe(cluster.identity.username);
    await eventually(() => old.openConnections === 0 && next.requestsTo('/readyz') > 0);
    await eventually(async () => expect((await shop.ready()).status).toMatchObject({ endpoint: next.url, clusterID }));
    expect([rig.sinceReady(shop), await shop.events()]).toEqual([['Ready'], []]);
  });

  test.for(cloudNames)('%s: not found, then the same name with a new id, is followed', async (cloud, { expect }) => {
    const cluster = add(cloud, cloud === 'aks' ? { entra: false } : {});
    const shop = await register(sandbox, cluster, often);
    const before = (await shop.ready()).status;
    cluster.remove();
    await shop.notReady('ResourceNotFound');

    const successor = await rig.standIn();
    await successor.changeCa();
    successor.nodes = ['Ready'];
    cluster.backend = successor;
    cluster.recreate();
    const { status } = await shop.ready();
    expect(status.clusterID).not.toBe(before.clusterID);
    expect(status.endpoint).toBe(successor.url);
    expect(await rig.whoami(shop)).toBe(before.identity);
    await eventually(async () => expect((await shop.get()).status.nodes.total).toBe(1));
    // It would refuse the old cluster's certificate.
    expect(successor.refusals).toBe(0);
    const warnings = ['Warning ClusterReplaced', 'Warning ResourceNotFound'];
    await eventually(async () => expect(await shop.events()).toEqual(expect.arrayContaining(warnings)));
  });

  test('a successor at the same address is asked afresh who we are and what it has', async ({ expect }) => {
    const own = await rig.standIn();
    const cluster = add('gke', { backend: own });
    const shop = await register(sandbox, cluster, often);
    const { identity } = (await shop.ready()).status;
    own.nodes = ['NotReady'];
    cluster.recreate();
    await eventually(async () =>
      expect((await shop.ready()).status).toMatchObject({ clusterID: cluster.id, identity, nodes: { total: 1 } }),
    );
  });

  test('a login that is refused between two polls gives the phase Unknown', async ({ expect }) => {
    const cluster = add('gke', { tokenLifeSeconds: 10 });
    const shop = await register(sandbox, cluster, { spec: { interval: '1h' } });
    await shop.ready();
    cluster.identity.revokeKeys();
    await shop.until('ProviderSynced', 'False', 'AuthenticationFailed');
    expect((await shop.get()).status.phase).toBe('Unknown');
    await shop.setInput(cluster.identity.rotateKey());
    await inPhase(shop, 'Running');
  });

  test('a failed renewal is not held against a cluster that is being made', async ({ expect }) => {
    const cluster = add('eks');
    cluster.identity.fault({ status: 403, code: 'InvalidClientTokenId' }, { operation: 'GetCallerIdentity' });
    const shop = await register(sandbox, cluster, often);
    await eventually(async () => {
      // A first token is signed all the same if STS is slow to answer, so then the next is asked for.
      const past = { metadata: { annotations: { 'mooring.dev/renew-at': '2000-01-01T00:00:00Z' } } };
      if (await shop.secret()) await sandbox.hub.patch('Secret', `${shop.key}-kubeconfig`, past);
      expect(conditionOf(await shop.get(), 'ProviderSynced')?.reason).toBe('AuthenticationFailed');
    });
    cluster.setPhase('Provisioning');
    expect(conditionOf(await shop.notReady('Provisioning'), 'ProviderSynced').status).toBe('True');
  });

  test('an object that is made anew for another cluster keeps nothing of the first', async ({ expect }) => {
    const [first, second] = [add('eks'), add('eks', { backend: await rig.standIn() })];
    const shop = await register(sandbox, first);
    await shop.ready();
    await shop.delete();
    await register(sandbox, second, { namespace: shop.namespace });
    expect((await shop.ready()).status.clusterID).toContain(second.resource);
    expect(await rig.whoami(shop)).toBe(second.identity.username);
    expect(await shop.events()).toEqual([]);
  });
});

describe.concurrent('each cloud', () => {
  test('AKS: a stopped cluster keeps its Secret, raises no warning, and is Ready after a start', async ({ expect }) => {
    const own = await rig.standIn();
    const cluster = add('aks', { backend: own });
    const shop = await register(sandbox, cluster, often);
    await shop.ready();

    cluster.setPhase('Stopped');
    own.stop();
    await shop.until('Reachable', 'False');
    await more(1, polls(cluster));
    expect((await shop.notReady('Stopped')).status.outputs).toHaveLength(1);

    await own.revive();
    cluster.setPhase('Running');
    await shop.ready();
    await eventually(async () => expect(await shop.events()).toEqual(['Normal PhaseChanged', 'Normal PhaseChanged']));
  });

  test.for([
    ['Failed', 'Running', 'Warning'],
    ['Succeeded', undefined, 'Unknown'],
    ['Hibernating', 'Running', 'Unknown'],
  ])('AKS: %s with power %s is %s, and still renewed', async ([provisioningState, powerState, phase], { expect }) => {
    const cluster = Object.assign(add('aks', { tokenLifeSeconds: 10 }), { provisioningState, powerState });
    const shop = await register(sandbox, cluster);
    const object = await shop.ready();
    expect(object.status.phase).toBe(phase);
    expect(conditionOf(object, 'ProviderSynced').message).toContain(provisioningState);
    await eventually(() => rig.kubeconfigs(shop).length > 1);
  });

  test('AKS: with local accounts disabled, the output has an Entra token and no kubelogin', async ({ expect }) => {
    const cluster = add('aks', { disableLocalAccounts: true, serverAppId: crypto.randomUUID() });
    const shop = await register(sandbox, cluster);
    expect((await shop.ready()).status.identity).toBe(cluster.identity.username);
    expect(Object.keys(parse(await shop.kubeconfig()).users[0].user)).toEqual(['token']);
    expect(cluster.calls({ operation: 'ListClusterAdminCredential' })).toEqual([]);
    expect(readdirSync(programs)).toEqual(['kubelogin']);
  });

  test('AKS: a private name is the default, a failed look-up names it, and Public gets round it', async ({
    expect,
  }) => {
    const cluster = add('aks', { privateFqdn: unresolved });
    const shop = await register(sandbox, cluster);
    expect(messageOf(await shop.notReady('DNSFailed'))).toContain(unresolved);

    await shop.edit({ endpoint: 'Public' });
    expect((await shop.ready()).status.endpoint).toBe(backend.url);
    expect(cluster.calls({ kind: 'credentials' }).at(-1)?.path).toContain('server-fqdn=public');
  });

  test('AKS: a cluster with only a private name works, and lacks a Public one', async ({ expect }) => {
    const cluster = add('aks', { fqdn: false, privateFqdn: true });
    const shop = await register(sandbox, cluster);
    expect((await shop.ready()).status.endpoint).toBe(`https://${cluster.privateAddress}`);
    await shop.edit({ endpoint: 'Public' });
    expect(messageOf(await shop.notReady('EndpointNotAvailable'))).toContain('no Public endpoint');
  });

  test('AKS: three Azure clouds in one process', async ({ expect }) => {
    const domains = { AzurePublic: /\.com$/, AzureChina: /\.cn$/, AzureUSGovernment: /(\.us|usgovcloudapi\.net)$/ };
    for (const [azureCloud, domain] of Object.entries(domains)) {
      const cluster = add('aks', { azureCloud });
      await (await register(sandbox, cluster)).ready();
      for (const { host } of cluster.identity.calls()) expect(host).toMatch(domain);
    }
  });

  test.for([
    ['cn-north-1', 'sts.cn-north-1.amazonaws.com.cn'],
    ['us-gov-west-1', 'sts.us-gov-west-1.amazonaws.com'],
    ['ap-east-1', 'sts.ap-east-1.amazonaws.com'],
  ])("EKS: the output's token in %s is for %s", async ([region, host], { expect }) => {
    const shop = await register(sandbox, add('eks', { region }));
    await shop.ready();
    const url = new URL(Buffer.from((await shop.token()).replace('k8s-aws-v1.', ''), 'base64url').toString());
    expect([url.host, url.searchParams.get('X-Amz-Credential')?.split('/')[2]]).toEqual([host, region]);
  });

  test.for([
    ['API', 'aws eks create-access-entry'],
    ['CONFIG_MAP', 'kube-system/aws-auth'],
  ])('EKS: a 401 in mode %s names the principal and %s; access heals it', async ([mode, mend], { expect }) => {
    const cluster = Object.assign(add('eks'), { authenticationMode: mode });
    cluster.dismiss();
    const shop = await register(sandbox, cluster);
    const refused = await shop.notReady('Unauthorized');
    expect(refused.status).toMatchObject({ phase: 'Running', outputs: [] });
    expect(messageOf(refused)).toContain(mend);
    await eventually(async () =>
      expect(messageOf(await shop.get())).toContain(`--principal-arn ${cluster.identity.principal}`),
    );

    cluster.admit();
    expect((await shop.ready()).metadata.generation).toBe(1);
    expect(await shop.events()).toEqual(['Warning ReconcilingError']);
  });

  test("EKS: another account's namesake is never followed", async ({ expect }) => {
    const cluster = add('eks');
    const namesake = add('eks', { name: cluster.name, backend: await rig.standIn() });
    const shop = await register(sandbox, cluster);
    await shop.ready();
    await shop.setInput(namesake.secretData);
    expect(messageOf(await shop.notReady('ResourceNotFound'))).toContain(`${namesake.account}, not ${cluster.account}`);
    expect(await rig.whoami(shop)).toBe(cluster.identity.username);
  });

  test('GKE: namesakes in a region and its zone are each found; a wrong location gives the path', async ({
    expect,
  }) => {
    const regional = clouds.gke.addCluster({ backend });
    const { name, identity, account: project } = regional;
    const zonal = add('gke', { name, identity, region: 'europe-west1-b' });
    for (const cluster of [regional, zonal]) {
      expect((await (await register(sandbox, cluster)).ready()).status.clusterID).toBe(cluster.id);
    }
    const astray = await register(sandbox, regional, { spec: { gke: { project, name, location: 'europe-west1-c' } } });
    expect(messageOf(await astray.notReady('ResourceNotFound'))).toContain(
      `projects/${project}/locations/europe-west1-c/clusters/${name}`,
    );
  });

  test("GKE: with the API disabled in the key's project, the message names that one", async ({ expect }) => {
    const identity = clouds.gke.addIdentity();
    const cluster = add('gke', { identity, account: 'another-project' });
    const enable = clouds.gke.disableApi(identity.account);
    const shop = await register(sandbox, cluster);
    expect(messageOf(await shop.notReady('AuthorizationFailed'))).toMatch(
      new RegExp(`${cluster.resource}: enable container.googleapis.com in project ${identity.account}$`),
    );
    enable();
    await shop.ready();
  });

  test('GKE: with only a DNS endpoint there is no CA, and ServiceAccount tokens take a setting', async ({ expect }) => {
    const workload = await sandbox.startWorkload('behind-dns');
    const cluster = clouds.gke.addCluster({
      backend: workload,
      endpoints: { public: false, private: false, dns: true },
    });
    const shop = await register(sandbox, cluster, often);
    await shop.ready();
    expect(await clusterIn(shop)).toEqual({ server: `https://${cluster.dnsName}` });
    expect(await rig.whoami(shop)).toBe(cluster.identity.username);

    await shop.edit({ outputs: [{ name: 'kubeconfig' }, { name: 'ci', serviceAccount: { clusterRole: 'view' } }] });
    expect(messageOf(await shop.notReady('TokenRejected'))).toContain('enableK8sTokensViaDns');
    expect(await shop.secret('ci')).toBeUndefined();
    cluster.enableK8sTokensViaDns = true;
    await shop.ready();

    // A successor never gets the old cluster's ServiceAccount token.
    const token = await shop.token('ci');
    cluster.recreate();
    await eventually(async () => (await shop.ready()).status.clusterID === cluster.id);
    expect(await shop.token('ci')).not.toBe(token);
  });

  test('GKE: Private gets round a silent public endpoint; an absent kind is an error', async ({ expect }) => {
    const silent = await rig.standIn();
    silent.behaviour = 'hang';
    const cluster = clouds.gke.addCluster({ backend, endpoints: { public: new URL(silent.url).host, dns: true } });
    const shop = await register(sandbox, cluster, often);
    expect((await shop.notReady('Timeout')).status.endpoint).toBe(silent.url);

    await shop.edit({ endpoint: 'Private' });
    await shop.ready();
    const { server } = await clusterIn(shop);
    expect(server).toBe(`https://${cluster.privateAddress}`);

    cluster.endpoints.dns = false;
    await shop.edit({ endpoint: 'DNS' });
    expect(messageOf(await shop.notReady('EndpointNotAvailable'))).toContain('set spec.endpoint to Public or Private');
    expect((await clusterIn(shop)).server).toBe(server);

    cluster.endpoints.dns = true;
    expect((await shop.ready()).status.endpoint).toBe(`https://${cluster.dnsName}`);
  });

  test.for(cloudNames)('%s: all goes through HTTPS_PROXY, until proxyUrl wins', async (cloud, { expect }) => {
    const cluster = add(cloud, { proxied: true });
    const target = `${cluster.address}:443`;
    const shop = await register(sandbox, cluster);
    await shop.ready();
    expect(clouds.tunnels()).toContainEqual({ target, accepted: true });

    const proxy = await clouds.startProxy();
    await shop.edit({ proxyUrl: proxy.url });
    await shop.ready();
    expect(new Set(proxy.tunnels().map((tunnel) => tunnel.target))).toEqual(new Set([target]));
    expect((await clusterIn(shop))['proxy-url']).toBe(proxy.url);
  });
});

rig.testAftermath();

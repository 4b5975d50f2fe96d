import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { type CloudName, cloudNames, type Cluster, type Identity } from '../sandbox/clouds/index.ts';
import { eventually, type Json, operatorUser, startSandbox } from '../sandbox/index.ts';
import { Relay } from '../sandbox/relay.ts';
import { discover } from '../support/discovery.ts';
import { conditionOf, register, Registration } from '../support/registration.ts';
import { Rig } from '../support/rig.ts';

const sandbox = await startSandbox();
const rig = await Rig.on(sandbox);
const { clouds, hub } = sandbox;
const backend = await rig.standIn();

/** As a cloud's webhook does for a pod. */
async function projectToken(audience: string): Promise<string> {
  const file = join(sandbox.dir, encodeURIComponent(audience));
  await writeFile(file, rig.unspeakable(await hub.serviceAccountToken('default', 'pod', { audiences: [audience] })));
  return file;
}

/** The operator pod's own identity in each cloud, all served on loopback. */
const pod = { namespace: 'default', name: 'pod' };
const own = {
  gke: clouds.gke.addIdentity(),
  eks: clouds.eks.addIdentity({ serviceAccount: pod }),
  aks: clouds.aks.addIdentity({ serviceAccount: pod }),
};
const agentsRole = clouds.eks.addIdentity({ role: true });
const metadataServer = await clouds.gke.startMetadataServer(own.gke);
const agent = await clouds.eks.startPodIdentity(agentsRole);
const granted = await sandbox.namespace('granted');
const grant = ['--operator-identity-namespace', granted];
const [awsToken, azureToken] = [
  await projectToken('sts.amazonaws.com'),
  await projectToken('api://AzureADTokenExchange'),
];

await Promise.all([
  rig.startOperator({
    args: ['--selector', '!shard', ...grant],
    env: {
      ...metadataServer.env,
      AWS_ROLE_ARN: own.eks.principal,
      AWS_WEB_IDENTITY_TOKEN_FILE: awsToken,
      AZURE_TENANT_ID: own.aks.tenantId,
      AZURE_CLIENT_ID: own.aks.principal,
      AZURE_FEDERATED_TOKEN_FILE: azureToken,
    },
  }),
  // This one has Pod Identity, takes unverified TLS, and dials no cluster but through the administrator's proxy.
  rig.startOperator({
    args: ['--selector', 'shard', ...grant, '--allow-insecure-tls', '--deny-cidr', '127.0.0.0/8', '--deny-cidr', '::1'],
    env: { ...metadataServer.env, ...agent.env },
  }),
]);
const labels = { shard: 'second' };

const messageOf = (object: Json) => conditionOf(object, 'Ready').message;
const usernameOf = ({ username }: Identity) => username.replace('{{SessionName}}', 'mooring');
const tokenRequests = (namespace: string) => hub.writes({ user: operatorUser, namespace, subresource: 'token' });

function setConsent({ namespace }: { namespace: string }, consent: boolean): Promise<Json> {
  const annotations = consent ? { 'mooring.dev/cloud-identity': 'true' } : {};
  return hub.apply({ apiVersion: 'v1', kind: 'ServiceAccount', metadata: { namespace, name: 'fleet', annotations } });
}

/** A cluster that only the proxy leads to, whose identity trusts a ServiceAccount that has yet to be made. */
async function keyless(cloud: CloudName, options = {}) {
  const serviceAccount = { namespace: await sandbox.namespace(), name: 'fleet' };
  const cluster = clouds.addCluster(cloud, { backend, serviceAccount, proxied: true, ...options });
  return { cluster, serviceAccount };
}

function registerKeyless(cluster: Cluster, { namespace }: { namespace: string }): Promise<Registration> {
  return register(sandbox, cluster, { namespace, spec: { credentials: { serviceAccountRef: { name: 'fleet' } } } });
}

describe.concurrent('serviceAccountRef', () => {
  test.for(cloudNames)("%s takes the hub's tokens, across a renewal, until consent ends", async (cloud, { expect }) => {
    const { cluster, serviceAccount } = await keyless(cloud, { tokenLifeSeconds: 10 });
    await setConsent(serviceAccount, true);
    const shop = await registerKeyless(cluster, serviceAccount);
    expect((await shop.ready()).status.identity).toBe(usernameOf(cluster.identity));
    await eventually(() => rig.kubeconfigs(shop).length > 1);
    await eventually(async () => expect(await rig.whoami(shop)).toBe(usernameOf(cluster.identity)));

    await setConsent(shop, false);
    await shop.until('ProviderSynced', 'False', 'NotPermitted');
    const minted = (await tokenRequests(shop.namespace)).length;
    expect(messageOf(await shop.notReady('NotPermitted'))).toContain('has not consented');
    expect(await tokenRequests(shop.namespace)).toHaveLength(minted);
  });

  test.for(cloudNames)('serves a discovery on %s, and its children', async (cloud, { expect }) => {
    const { cluster, serviceAccount } = await keyless(cloud);
    await setConsent(serviceAccount, true);
    const { namespace, name } = serviceAccount;
    const prod = await discover(sandbox, cluster, {
      namespace,
      spec: { credentials: { serviceAccountRef: { name } }, template: {} },
    });
    await prod.until('Listed');
    const child = new Registration(hub, namespace, (await prod.children())[cluster.name].metadata.name);
    expect((await child.ready()).status.identity).toBe(usernameOf(cluster.identity));
  });

  test.for(cloudNames)('%s: a missing account, consent and trust each say what to add', async (cloud, { expect }) => {
    const { cluster, serviceAccount } = await keyless(cloud);
    const { namespace } = serviceAccount;
    cluster.identity.serviceAccount = { namespace: 'another', name: 'fleet' };
    const shop = await registerKeyless(cluster, serviceAccount);
    const absent = await shop.notReady('NotPermitted');
    expect(absent.status.phase).toBe('Unknown');
    expect(messageOf(absent)).toContain('ServiceAccount fleet does not exist: create it');

    await setConsent(shop, false);
    const [, command = ''] = await eventually(async () => {
      const message = messageOf(await shop.get());
      return /has not consented.*: kubectl (.*)$/.exec(message) ?? false;
    });
    expect([await tokenRequests(namespace), cluster.identity.calls()]).toEqual([[], []]);

    expect((await hub.kubectl(command.split(' '))).code).toBe(0);
    const distrusted = messageOf(await shop.notReady('AuthenticationFailed'));
    expect(distrusted).toContain(`system:serviceaccount:${namespace}:fleet`);
    expect(distrusted).toContain("the hub's issuer");

    cluster.identity.serviceAccount = serviceAccount;
    expect((await shop.ready()).metadata.generation).toBe(1);
  });

  test.for(cloudNames)("%s: another namespace's namesake never shares the login", async (cloud, { expect }) => {
    const { cluster, serviceAccount } = await keyless(cloud);
    const other = { namespace: await sandbox.namespace() };
    for (const place of [serviceAccount, other]) await setConsent(place, true);
    await (await registerKeyless(cluster, serviceAccount)).ready();
    const stranger = await registerKeyless(cluster, other);
    await stranger.notReady('AuthenticationFailed');
    expect(await stranger.secret()).toBeUndefined();
  });

  test('gke: a federated principal impersonates a service account, once it may', async ({ expect }) => {
    const serviceAccount = { namespace: await sandbox.namespace(), name: 'fleet' };
    const via = clouds.gke.addIdentity({ serviceAccount });
    const cluster = clouds.gke.addCluster({ backend, via });
    cluster.identity.trusted.clear();
    await setConsent(serviceAccount, true);
    const shop = await registerKeyless(cluster, serviceAccount);
    expect(messageOf(await shop.notReady('AuthorizationFailed'))).toContain('roles/iam.serviceAccountTokenCreator');
    cluster.identity.trusted.add(via);
    expect((await shop.ready()).status.identity).toBe(cluster.identity.principal);
  });
});

/** Leaves out of the spec what names the identity, unless it is one to become on top of the operator's. */
function asOperator(cluster: Cluster, options: { namespace?: string; labels?: Record<string, string> }) {
  const isOwn = [agentsRole, ...Object.values(own)].some((identity) => identity === cluster.identity);
  const fields = Object.entries(cluster.spec[cluster.cloud] ?? {});
  const block = Object.fromEntries(fields.filter(([field]) => !isOwn || !(field in cluster.identity.specFields)));
  const spec = { [cluster.cloud]: block, credentials: { operatorIdentity: true } };
  return register(sandbox, cluster, { ...options, name: cluster.name, spec });
}

describe('operatorIdentity', () => {
  test('without the grant, or with empty keys, nothing is minted or sent', async ({ expect }) => {
    for (const cloud of cloudNames) {
      const cluster = clouds.addCluster(cloud, { backend, identity: own[cloud] });
      const asking = await asOperator(cluster, {});
      const refused = await asking.notReady('NotPermitted');
      expect(messageOf(refused)).toContain(`--operator-identity-namespace ${asking.namespace}`);
      expect(refused.status).toMatchObject({ phase: 'Unknown', outputs: [] });

      // Even where it is granted, it is no fallback.
      const name = `empty-${cloud}`;
      const spec = { credentials: { secretRef: { name } } };
      const empty = await register(sandbox, cluster, { namespace: granted, name, spec });
      await empty.notReady('SecretNotFound');
      await hub.apply({ apiVersion: 'v1', kind: 'Secret', metadata: { namespace: granted, name } });
      await empty.notReady('InvalidSecret');
      expect(own[cloud].calls()).toEqual([]);
    }
  });

  const proxied = { backend, proxied: true };
  test.concurrent.for<[string, () => Cluster, Record<string, string>?]>([
    ['GKE Workload Identity', () => clouds.gke.addCluster({ ...proxied, identity: own.gke })],
    ['GKE Workload Identity, impersonating', () => clouds.gke.addCluster({ ...proxied, via: own.gke })],
    ['IRSA', () => clouds.eks.addCluster({ ...proxied, identity: own.eks })],
    ['IRSA, under a role', () => clouds.eks.addCluster({ ...proxied, via: own.eks })],
    ['Pod Identity', () => clouds.eks.addCluster({ ...proxied, identity: agentsRole }), labels],
    ['Pod Identity, under a role', () => clouds.eks.addCluster({ ...proxied, via: agentsRole }), labels],
    ['Entra Workload Identity', () => clouds.aks.addCluster({ ...proxied, identity: own.aks })],
    [
      "Entra Workload Identity, as the spec's application",
      () => clouds.aks.addCluster({ ...proxied, serviceAccount: pod }),
    ],
  ])('%s serves a granted namespace, and no other', async ([, add, shard], { expect }) => {
    const cluster = add();
    const shop = await asOperator(cluster, { namespace: granted, labels: shard });
    const { identity } = (await shop.ready()).status;
    expect(identity).toContain(cluster.identity.username.replace('{{SessionName}}', ''));
    expect(await rig.whoami(shop)).toBe(identity);

    const stranger = await asOperator(cluster, { labels: shard });
    await stranger.notReady('NotPermitted');
    expect(await stranger.secret()).toBeUndefined();
  });

  test.concurrent('an operator that has none says how to give it one', async ({ expect }) => {
    const shop = await asOperator(clouds.aks.addCluster({ backend, identity: own.aks }), {
      namespace: granted,
      labels,
    });
    expect(messageOf(await shop.notReady('AuthenticationFailed'))).toContain('set up Entra Workload Identity');
  });
});

describe.concurrent('--deny-cidr', () => {
  test.for([
    ['server', '127.0.0.1'],
    ['server', 'localhost'],
    ['proxy-url', '127.0.0.1'],
    ['proxyUrl', '127.0.0.1'],
    ['proxyUrl', 'localhost'],
  ])('a %s at %s is not dialled, and another address heals it', async ([field, host], { expect, onTestFinished }) => {
    const trap = await Relay.start(backend.port);
    onTestFinished(() => trap.stop());
    const good = rig.kubeconfigFor(backend, { url: `https://${clouds.route(backend.port)}` });
    const config = parse(good);
    const url = `${field === 'server' ? 'https' : 'http'}://${host}:${trap.port}`;
    if (field !== 'proxyUrl') config.clusters[0].cluster[field ?? ''] = url;
    const spec = field === 'proxyUrl' ? { proxyUrl: url } : {};
    const shop = await register(sandbox, stringify(config), { labels, spec });

    expect(conditionOf(await shop.notReady('NotPermitted'), 'Reachable').message).toMatch(
      new RegExp(`^${host} lies in a denied address range: .*--deny-cidr$`),
    );
    await shop.setInput({ value: good });
    await shop.edit({ proxyUrl: null });
    await shop.ready();
    expect(trap.connections).toBe(0);
  });
});

test('--allow-insecure-tls is what lets a kubeconfig skip verification', async ({ expect }) => {
  const config = parse(rig.kubeconfigFor(backend));
  const cluster = { server: `https://${clouds.route(backend.port)}`, 'insecure-skip-tls-verify': true };
  config.clusters[0].cluster = cluster;
  const strict = await register(sandbox, stringify(config));
  expect(messageOf(await strict.notReady('InvalidSecret'))).toContain('--allow-insecure-tls');

  const lenient = await register(sandbox, stringify(config), { labels });
  await lenient.ready();
  expect(parse(await lenient.kubeconfig()).clusters[0].cluster).toEqual(cluster);
});

test('a verb that the RBAC lacks is named, and adding it heals', async ({ expect }) => {
  const { rules } = await hub.get('ClusterRole', 'mooring');
  const allowAllBut = async (...lacking: string[]) => {
    const kept = rules.filter(({ resources }: Json) => !lacking.includes(resources[0]));
    await hub.patch('ClusterRole', 'mooring', { rules: kept });
  };
  await allowAllBut('serviceaccounts', 'serviceaccounts/token');
  const { cluster, serviceAccount } = await keyless('eks');
  await setConsent(serviceAccount, true);
  const shop = await registerKeyless(cluster, serviceAccount);
  expect(messageOf(await shop.notReady('NotPermitted'))).toMatch(
    /cannot get resource "serviceaccounts" .*: add that verb to the operator's RBAC$/,
  );

  await allowAllBut('serviceaccounts/token');
  await eventually(async () =>
    expect(messageOf(await shop.get())).toContain('cannot create resource "serviceaccounts/token"'),
  );
  await allowAllBut();
  await shop.ready();
});

rig.testAftermath();

// Runs the examples of the command-line reference and the migration guide, and the cases that they leave out.
import { afterAll, describe, expect, test } from 'vitest';
import { parseManifests } from '../sandbox/admin-client.ts';
import { eventually, type Json, startSandbox } from '../sandbox/index.ts';
import { codeIn, sections } from '../support/docs.ts';
import { secret, startEtcdCluster } from '../support/etcd-cluster.ts';
import { installedPackage } from '../support/package.ts';
import { adminOf, contexts, externalCluster, looseCrd, rowsOf, Terminal, untilReady } from '../support/terminal.ts';

const [sandbox] = await Promise.all([startSandbox(), installedPackage()]);
const { hub, clouds } = sandbox;
const [etcd, operator] = await Promise.all([startEtcdCluster(sandbox), sandbox.startOperator()]);
afterAll(() => Promise.all([etcd.stop(), sandbox.stop()]));

// One API server acts as the clouds' clusters, the garden, its seed, and Kubermatic's master.
const { workload } = etcd;
const admin = await adminOf(workload);
const terminal = await Terminal.open(sandbox, 'fleet');
terminal.write('config', contexts({ hub: await adminOf(hub, 'fleet'), 'kind-lab': admin, kkp: admin }));

const object = (apiVersion: string, kind: string, key: string, rest: Json = {}) => {
  const [name, namespace] = key.split('/').reverse();
  return { apiVersion, kind, ...rest, metadata: { name, namespace, ...rest.metadata } };
};
const namespace = (name: string) => object('v1', 'Namespace', name);
const GARDENER = 'core.gardener.cloud/v1beta1';
const CLUSTER_API = 'cluster.x-k8s.io/v1beta1';
const KUBERMATIC = 'kubermatic.k8c.io/v1';
const billing = { metadata: { labels: { 'app.kubernetes.io/part-of': 'billing' } } };

const shop = clouds.addCluster('eks', {
  backend: workload,
  name: 'shop',
  account: '111122223333',
  region: 'eu-central-1',
});
const gke = clouds.addCluster('gke', { backend: workload });
const eks = clouds.addCluster('eks', { backend: workload });
const aks = clouds.addCluster('aks', { backend: workload });

function kubermatic(name: string, cloudSpec: (reference: object) => object, values: Json): object[] {
  const reference = { namespace: 'kubermatic', name: `credential-${name}` };
  const spec = {
    humanReadableName: `our\x1b[1m ${name}`,
    cloudSpec: cloudSpec(reference),
    kubeconfigReference: reference,
  };
  const metadata = { labels: { 'project-id': 'p1' } };
  return [
    secret('kubermatic', reference.name, values),
    object(KUBERMATIC, 'ExternalCluster', name, { metadata, spec }),
  ];
}

await Promise.all([
  hub.apply([
    namespace('fleet'),
    secret('fleet', 'aws', shop.secretData),
    secret('fleet', 'admin', { kubeconfig: admin }),
    secret('fleet', 'lab-etcd', { 'tls.crt': etcd.authority.cert, 'tls.key': etcd.authority.key }),
    ...['garden', 'seed'].map((name) =>
      externalCluster('fleet', name, {
        kubeconfig: { secretRef: { name: 'admin' } },
        // The first output may read neither Shoots nor Secrets.
        outputs: [{ name: 'viewer', serviceAccount: { clusterRole: 'view' } }, { name: 'kubeconfig' }],
      }),
    ),
  ]),
  workload.apply([
    ...['garden-dev', 'shoot--team--billing', 'billing', 'kubermatic'].map(namespace),
    looseCrd(GARDENER, 'Shoot'),
    looseCrd(GARDENER, 'Project', 'Cluster'),
    object(GARDENER, 'Project', 'a-decoy', { spec: { namespace: 'garden-other' } }),
    object(GARDENER, 'Project', 'team', { spec: { namespace: 'garden-dev' } }),
    object(GARDENER, 'Shoot', 'garden-dev/billing', { spec: { seedName: 'seed' } }),
    secret('shoot--team--billing', 'gardener', { kubeconfig: admin }),

    object('v1', 'ConfigMap', 'billing/rates', billing),
    object('v1', 'ConfigMap', 'billing/unlabelled'),
    object('v1', 'ConfigMap', 'default/elsewhere', billing),
    object('v1', 'Event', 'billing/twice-served', { ...billing, involvedObject: { namespace: 'billing' } }),
    object('rbac.authorization.k8s.io/v1', 'ClusterRole', 'billing', billing),
    looseCrd('example.com/v1', 'Invoice', 'Namespaced', billing.metadata.labels),
    object('example.com/v1', 'Invoice', 'billing/first', billing),
    object(GARDENER, 'Shoot', 'billing/custom', billing),

    looseCrd(KUBERMATIC, 'ExternalCluster', 'Cluster'),
    ...kubermatic(
      'k-gke',
      (credentialsReference) => ({ gke: { name: gke.name, zone: gke.region, credentialsReference } }),
      {
        serviceAccount: btoa(Object.values(gke.secretData).join()),
      },
    ),
    ...kubermatic(
      'k-eks',
      (credentialsReference) => ({ eks: { name: eks.name, region: eks.region, credentialsReference } }),
      {
        accessKeyId: eks.secretData.AWS_ACCESS_KEY_ID,
        secretAccessKey: eks.secretData.AWS_SECRET_ACCESS_KEY,
      },
    ),
    ...kubermatic(
      'k-aks',
      (credentialsReference) => ({ aks: { name: aks.name, resourceGroup: aks.resourceGroup, credentialsReference } }),
      {
        subscriptionID: aks.account,
        tenantID: aks.secretData.AZURE_TENANT_ID,
        clientID: aks.secretData.AZURE_CLIENT_ID,
        clientSecret: aks.secretData.AZURE_CLIENT_SECRET,
      },
    ),
    ...kubermatic('k-own', () => ({ bringyourown: {} }), { kubeconfig: admin }),
  ]),
]);
await Promise.all(['garden', 'seed'].map((name) => untilReady(hub, `fleet/${name}`)));

const examples = new Map(
  ['reference/cli.md', 'guides/migrate.md']
    .flatMap((path) => [...sections(path)])
    .map(([heading, text]) => [heading, codeIn(text, 'sh')]),
);
const testedExamples = new Set<string>();

/** Returns a function that runs one example under a heading and returns its stdout. Call this outside the tests. */
function example(heading: string, index = 0): () => Promise<string> {
  const script = examples.get(heading)?.[index];
  if (script === undefined) throw new Error(`There is no example ${index} under "${heading}".`);
  testedExamples.add(script);
  return () => terminal.ok(script);
}

const run = {
  importById: example('import'),
  importContext: example('import', 1),
  importShoot: example('import', 2),
  permissions: example('permissions'),
  status: example('status'),
  describe: example('describe'),
  check: example('check'),
  kubeconfig: example('kubeconfig'),
  revoke: example('revoke'),
  resources: example('resources'),
  etcd: example('etcd'),
  release: example('release'),
  completion: example('completion'),
  migratePreview: example('Steps'),
  migrateApply: example('Steps', 1),
  migrateFiles: example('From files'),
};

// The other examples use the clusters that these register.
const [byId] = await Promise.all([run.importById(), run.importContext(), run.importShoot()]);
await untilReady(hub, 'fleet/billing');

test('every example has a test', () => expect(testedExamples).toEqual(new Set([...examples.values()].flat())));

test('import', async () => {
  expect(parseManifests(byId.slice(byId.indexOf('---')))).toMatchObject([{ spec: { gke: { project: 'acme' } } }]);
  expect(await hub.get('ExternalCluster', 'fleet/search')).toBeUndefined();
  expect((await untilReady(hub, 'fleet/billing')).spec.kubeconfig).toEqual({
    secretRef: { name: 'gardener' },
    internalSecretRef: { name: 'gardener-internal' },
    from: { cluster: 'seed', namespace: 'shoot--team--billing' },
  });
});

describe('using the clusters', { concurrent: true }, () => {
  test('status', async () => {
    const [table = '', json] = (await run.status()).split(/^(?=\[)/m);
    expect(rowsOf(table).map(([, name]) => name)).toEqual(expect.arrayContaining(['billing', 'lab', 'shop']));
    expect(JSON.parse(json ?? '')).toMatchObject([{ name: 'shop', provider: 'EKS', ready: 'True' }]);
  });

  test('permissions', async () => {
    await run.permissions();
    expect(await terminal.ok(`sh -n grant.sh; grep -lF '"${shop.resource}"' grant.sh main.tf`)).toBe(
      'grant.sh\nmain.tf\n',
    );
  });

  test('describe', async () => expect(await run.describe()).toContain(shop.resource));

  test('check', async () => expect((await run.check()).match(/^(ok|warning +Leader) /gm)).toHaveLength(14));

  test('kubeconfig', async () => {
    expect(await run.kubeconfig()).toContain('garden-dev');
    expect(await terminal.ok('kubectl --kubeconfig shop.yaml get namespaces')).toContain('garden-dev');
  });

  test('completion', async () => {
    await run.completion();
    expect(await terminal.ok('head -qn1 _mooring kubectl_complete-mooring')).toBe('#compdef mooring\n#!/bin/sh\n');
  });

  test("import uses a Shoot's technical ID, and needs a registered seed", async () => {
    await workload.apply([
      object(GARDENER, 'Shoot', 'garden-dev/old', {
        spec: { seedName: 'seed' },
        status: { technicalID: 'shoot-dev-old' },
      }),
      object(GARDENER, 'Shoot', 'garden-dev/new', { spec: {} }),
      object(GARDENER, 'Shoot', 'garden-dev/far', { spec: { seedName: 'aws-eu1' } }),
    ]);
    const shoot = (name: string) => `mooring import --shoot garden-dev/${name} --garden garden --dry-run`;
    expect(await terminal.ok(shoot('old'))).toContain('namespace: shoot-dev-old\n');
    expect(await terminal.mistake(shoot('new'))).toContain('not scheduled yet');
    expect(await terminal.mistake(shoot('far'))).toContain('first import that, as aws-eu1');
  });

  test('describe finds Machines, and etcd finds its CA, in the management cluster', async () => {
    const metadata = { labels: { 'cluster.x-k8s.io/cluster-name': 'c1' } };
    await workload.apply([
      ...(await etcd.secrets('default', 'c1', { external: true })),
      ...['Machine', 'MachinePool'].map((kind) => looseCrd(CLUSTER_API, kind)),
      object(CLUSTER_API, 'Machine', 'default/c1-a', {
        metadata,
        status: { phase: 'Running', nodeRef: { name: 'n1' } },
      }),
      object(CLUSTER_API, 'MachinePool', 'default/c1-pool', { metadata, spec: { replicas: 3 } }),
    ]);
    const from = { cluster: 'seed', namespace: 'default' };
    await hub.apply(externalCluster('fleet', 'edge', { kubeconfig: { secretRef: { name: 'c1-kubeconfig' }, from } }));
    await untilReady(hub, 'fleet/edge');
    const described = await terminal.ok('mooring describe edge');
    expect(described).toMatch(/c1-a +worker +Running +- +n1\n/);
    expect(described).toMatch(/c1-pool +0\/3/);
    expect(JSON.parse(await terminal.ok('mooring etcd edge -o json')).members).toMatchObject([{ name: 'cp-0' }]);
  });

  test('migrate', async () => {
    const names = ['k-aks', 'k-eks', 'k-gke', 'k-own'];
    expect(rowsOf(await run.migratePreview()).map(([name, , ...rest]) => [name, ...rest])).toEqual(
      names.map((name) => [name, 'planned', `our ${name}`]),
    );
    expect(await hub.list('ExternalCluster', { labelSelector: 'project-id' })).toEqual([]);
    await run.migrateApply();
    await run.migrateFiles();
    await terminal.ok('kubectl apply --dry-run=server -f mooring.yaml');

    // The copies outlive Kubermatic's own Secrets. A cluster whose Secret is missing does not block the others.
    await workload.delete('Secret', 'kubermatic/credential-k-eks');
    await untilReady(hub, 'fleet/k-gke');
    await hub.patch('ExternalCluster', 'fleet/k-gke', { spec: { inheritLabels: ['project-id', 'tier'] } });
    const again = await terminal.run('mooring migrate --from-context kkp --apply -f - < clusters.yaml');
    expect(rowsOf(again.stdout).map((row) => row[2])).toEqual(['unchanged', 'failed', 'exists', 'unchanged']);
    expect(again.code).toBe(1);
    expect(again.stderr).toMatch(
      /^error: k-eks: there is no Secret kubermatic\/credential-k-eks.*\nLeft k-gke .*\nWhat behaves differently:/,
    );
    for (const name of names) {
      await untilReady(hub, `fleet/${name}`);
      expect((await hub.get('Secret', `fleet/${name}-kubeconfig`)).metadata.labels['project-id']).toBe('p1');
    }
  });

  test('revoke', async () => {
    const outputs = [{ name: 'ci', serviceAccount: { clusterRole: 'view' } }];
    await hub.apply(externalCluster('fleet', 'dev', { kubeconfig: { secretRef: { name: 'admin' } }, outputs }));
    await hub.patch('ExternalCluster', 'fleet/dev', { metadata: { labels: { tier: 'dev' } } });
    await untilReady(hub, 'fleet/dev');
    const secrets = () => Promise.all(['garden-viewer', 'dev-ci'].map((name) => hub.get('Secret', `fleet/${name}`)));
    const before = await secrets();
    expect(await run.revoke()).toBe('fleet/garden: output viewer revoked\nfleet/dev: output ci revoked\n');
    for (const [index, { metadata, data }] of (await secrets()).entries()) {
      expect(metadata.uid).toBe(before[index].metadata.uid);
      expect(data).not.toEqual(before[index].data);
    }
    expect(await terminal.ok('mooring describe dev')).toMatch(/\nRevocations:\n.*\n +ci +Revoked /);
  });

  test('resources', async () => {
    const found = [
      ['-', 'CustomResourceDefinition', 'invoices.example.com'],
      ['billing', 'ConfigMap', 'rates'],
      ['billing', 'Event', 'twice-served'],
      ['-', 'ClusterRole', 'billing'],
      ['billing', 'Shoot', 'custom'],
    ];
    expect(rowsOf(await run.resources()).map((row) => row.slice(0, 3))).toEqual(found);

    const service = { namespace: 'default', name: 'gone' };
    const spec = { group: 'gone.example.com', version: 'v1', service, groupPriorityMinimum: 1, versionPriority: 1 };
    await workload.apply(object('apiregistration.k8s.io/v1', 'APIService', 'v1.gone.example.com', { spec }));
    await eventually(async () => (await workload.request('GET', '/apis/gone.example.com/v1')).status === 503);
    const search = 'mooring resources shop -l app.kubernetes.io/part-of=billing --in billing --in billing -o json';
    const { code, stdout, stderr } = await terminal.run(search);
    expect(code).toBe(0);
    expect(JSON.parse(stdout).items.map(({ kind }: Json) => kind)).toEqual(found.map(([, kind]) => kind));
    expect(stderr).toMatch(/^warning: gone\.example\.com\/v1 is left out: /m);
  });

  test('resources fails if its list is incomplete', async () => {
    const outputs = [{ name: 'viewer', serviceAccount: { clusterRole: 'view' } }];
    await hub.apply(externalCluster('fleet', 'viewed', { kubeconfig: { secretRef: { name: 'admin' } }, outputs }));
    await untilReady(hub, 'fleet/viewed');
    expect(await terminal.run('mooring resources viewed -l app.kubernetes.io/part-of --in billing')).toEqual({
      code: 1,
      stdout: expect.stringContaining('rates'),
      stderr: expect.stringMatching(/error: the list may lack objects.*\n$/),
    });
  });

  test('etcd', async () => {
    const [id] = (await etcd.etcdctl(['member', 'list'])).split(',');
    const [{ url, peerUrl }]: Json = etcd.members;
    expect(rowsOf(await run.etcd())).toEqual([['cp-0', id, 'leader', '-', url, peerUrl]]);
    expect(await terminal.mistake('mooring etcd shop')).toContain('Secret fleet/shop-etcd does not exist');
  });
});

test('etcd fails if there is an alarm', async () => {
  await etcd.fill();
  const full = await terminal.run('mooring etcd lab');
  expect(rowsOf(full.stdout)).toEqual([['cp-0', expect.any(String), 'leader', 'NOSPACE']]);
  expect(full).toMatchObject({ code: 1, stderr: expect.stringContaining('alarm disarm') });
});

test('release', async () => {
  await operator.stop();
  expect(await terminal.run('mooring release shop -y')).toEqual({
    code: 0,
    stdout: 'ExternalCluster fleet/shop released, 1 output orphaned\n',
    stderr: expect.stringMatching(/^warning: cannot tell whether the operator is stopped, as there is no Lease/),
  });
  expect(await run.release()).toContain('fleet/lab released');
  expect((await hub.list('ExternalCluster')).flatMap(({ metadata }) => metadata.finalizers ?? [])).toEqual([]);
});

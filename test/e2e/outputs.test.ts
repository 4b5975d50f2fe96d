// Outputs as objects of the hub. The cluster behind them is a stand-in.
import { afterAll, describe, test } from 'vitest';
import { cloudNames } from '../sandbox/clouds/index.ts';
import { StandIn } from '../sandbox/clouds/stand-in.ts';
import { eventually, type Json, startSandbox } from '../sandbox/index.ts';
import { renderKubeconfig } from '../sandbox/kubeconfig.ts';
import { addNamespaces, backupOf, EXPIRES_AT, renew, RENEW_AT, storedWrites } from '../support/outputs.ts';
import { register, type RegisterOptions, type Registration, valuesOf } from '../support/registration.ts';

const sandbox = await startSandbox();
afterAll(() => sandbox.stop());
const { hub, clouds } = sandbox;
const backend = await StandIn.start({ clouds, tokens: { static: 'admin' } });
await addNamespaces(hub, 'argocd');
await sandbox.startOperator({ args: ['--allow-output', '*:argocd', '--allow-output', '*:later'] });

const KUBECONFIG = renderKubeconfig(backend, { token: 'static' });
const gke = (options = {}) => clouds.addCluster('gke', { backend, ...options });
const withOutputs = (outputs: object[], options?: RegisterOptions) =>
  register(sandbox, gke(), { ...options, spec: { outputs, ...options?.spec } });
const putSecret = (namespace: string, name: string, rest: object = { stringData: { value: 'theirs' } }) =>
  hub.apply({ apiVersion: 'v1', kind: 'Secret', metadata: { namespace, name }, ...rest });
const namesIn = async (namespace: string) =>
  (await hub.list('Secret', { namespace })).map(({ metadata }) => metadata.name);
const marksOf = ({ namespace, name }: Registration) => ({
  'app.kubernetes.io/managed-by': 'mooring',
  'mooring.dev/cluster-name': name,
  'mooring.dev/cluster-namespace': namespace,
});

describe.concurrent('an output', () => {
  test('carries the labels and annotations asked for, and loses those that no longer are', async ({ expect }) => {
    const labels = { tier: 'prod', 'tags.example.com/team': 'web', private: 'yes' };
    const output = { name: 'kubeconfig', labels: { own: 'a', tier: 'own' }, annotations: { note: 'größe: "a"' } };
    const shop = await withOutputs([output], { labels, spec: { inheritLabels: ['tier', 'tags.example.com/*'] } });
    const { uid } = (await shop.ready()).metadata;
    const { metadata } = await shop.secret();
    expect(metadata.labels).toEqual({ ...marksOf(shop), own: 'a', tier: 'own', 'tags.example.com/team': 'web' });
    expect(metadata.annotations.note).toBe('größe: "a"');
    expect(metadata.ownerReferences).toMatchObject([{ kind: 'ExternalCluster', name: 'shop', uid }]);

    const token = await shop.token();
    await shop.edit({ outputs: [{ name: 'kubeconfig' }] });
    await hub.patch('ExternalCluster', shop.key, { metadata: { labels: { 'tags.example.com/team': null } } });
    await eventually(async () =>
      expect((await shop.secret()).metadata.labels).toEqual({ ...marksOf(shop), tier: 'prod' }),
    );
    expect((await shop.secret()).metadata.annotations).not.toHaveProperty('note');
    expect(await shop.token()).toBe(token);
  });

  test.for(cloudNames)('has its placeholders filled in from %s', async (cloud, { expect }) => {
    const cluster = clouds.addCluster(cloud, { backend, name: cloud === 'gke' ? 'my-shop' : 'My_Shop' });
    const all = '{namespace} {name} {cloudName} {location} {account} {other}';
    const shop = await register(sandbox, cluster, {
      spec: {
        outputs: [
          { name: 'a', secretName: '{cloudName}', key: '{cloudName}.yaml', labels: { at: '{location}' } },
          { name: 'b', format: 'ArgoCD', annotations: { all }, argocd: { name: all } },
          { name: 'c', format: 'ClusterAPI', labels: { 'cluster.x-k8s.io/cluster-name': '{cloudName}' } },
        ],
      },
    });
    await shop.ready();
    const [a, b] = [await hub.get('Secret', `${shop.namespace}/my-shop`), await shop.secret('b')];
    expect(Object.keys(a.data)).toEqual([`${cluster.name}.yaml`]);
    expect(a.metadata.labels.at).toBe(cluster.region);
    expect((await shop.secret('c')).metadata.labels['cluster.x-k8s.io/cluster-name']).toBe(cluster.name);
    const filled = `${shop.namespace} shop ${cluster.name} ${cluster.region} ${cluster.account} {other}`;
    expect([b.metadata.annotations.all, valuesOf(b).name]).toEqual([filled, filled]);
  });

  test.for(cloudNames)('is renewed when renew-at is moved into the past, on %s', async (cloud, { expect }) => {
    const shop = await register(sandbox, clouds.addCluster(cloud, { backend }));
    await shop.ready();
    const { annotations } = (await renew(hub, `${shop.key}-kubeconfig`)).metadata;
    expect(Date.parse(annotations[RENEW_AT])).toBeGreaterThan(Date.now());
    expect(Date.parse(annotations[EXPIRES_AT])).toBeGreaterThan(Date.parse(annotations[RENEW_AT]));
    expect(clouds.authenticate(backend.id, await shop.token())).toBeDefined();
  });

  test('that is renamed, moved or removed follows its deletion policy', async ({ expect }) => {
    const kept = { deletionPolicy: 'Orphan', format: 'ArgoCD' };
    const shop = await withOutputs([{ name: 'old' }, { name: 'moves' }, { name: 'gone' }, { name: 'kept', ...kept }]);
    await shop.ready();
    const before = await shop.secret('kept');
    await shop.edit({ outputs: [{ name: 'new' }, { name: 'moves', secretName: 'moved' }] });
    expect((await shop.ready()).status.outputs.map(({ secretName }: Json) => secretName)).toEqual([
      'shop-new',
      'moved',
    ]);
    expect(await namesIn(shop.namespace)).toEqual(['moved', 'shop-input', 'shop-kept', 'shop-new']);
    const { data, metadata } = await shop.secret('kept');
    expect(data).toEqual(before.data);
    expect(metadata.labels).toEqual({ 'argocd.argoproj.io/secret-type': 'cluster' });
    expect([metadata.annotations, metadata.ownerReferences]).toEqual([undefined, undefined]);

    await shop.edit({ outputs: [{ name: 'new', deletionPolicy: 'Orphan' }] });
    await shop.ready();
    expect((await shop.secret('new')).metadata.ownerReferences).toBeUndefined();
    await shop.delete();
    expect(await namesIn(shop.namespace)).toEqual(['shop-input', 'shop-kept', 'shop-new']);
    expect((await shop.secret('new')).metadata.labels).toBeUndefined();
  });

  test('that takes over a Secret in another format leaves it as it is until it has a credential', async ({
    expect,
  }) => {
    const shop = await withOutputs([{ name: 'first', secretName: 'one' }]);
    await shop.ready();
    const before = await hub.get('Secret', `${shop.namespace}/one`);
    const serviceAccount = { existing: { namespace: 'none', name: 'such' } };
    await shop.edit({ outputs: [{ name: 'second', secretName: 'one', format: 'ArgoCD', serviceAccount }] });
    await shop.notReady('WriteFailed');
    const waiting = await hub.get('Secret', `${shop.namespace}/one`);
    expect([waiting.data, waiting.metadata.labels]).toEqual([before.data, before.metadata.labels]);

    await shop.edit({ outputs: [{ name: 'second', secretName: 'one', format: 'ArgoCD' }] });
    await shop.ready();
    expect(Object.keys((await hub.get('Secret', `${shop.namespace}/one`)).data)).toEqual(['config', 'name', 'server']);
  });

  test('of two clusters of one name goes into Argo CD under distinct names, and is cleaned up', async ({ expect }) => {
    const outputs = [{ name: 'argocd', format: 'ArgoCD', namespace: 'argocd' }];
    const shops = [await withOutputs(outputs), await withOutputs(outputs)];
    const secretOf = ({ namespace }: Registration) => hub.get('Secret', `argocd/${namespace}-shop-argocd`);
    for (const shop of shops) await shop.ready();
    for (const shop of shops) {
      const secret = await secretOf(shop);
      expect(valuesOf(secret).name).toBe(`${shop.namespace}-shop`);
      // The garbage collector takes an owner in another namespace for one that is gone.
      expect(secret.metadata.ownerReferences).toBeUndefined();
      await shop.delete();
      expect(await secretOf(shop)).toBeUndefined();
    }
  });
});

describe.concurrent('OutputsReady', () => {
  test('is NotPermitted without a grant, the same whether or not a Secret is there', async ({ expect }) => {
    const namespace = await sandbox.namespace();
    await putSecret(namespace, 'taken');
    const shop = await withOutputs([]);
    for (const secretName of ['taken', 'free']) {
      await shop.edit({ outputs: [{ name: 'a', namespace, secretName }] });
      expect((await shop.until('OutputsReady', 'False', 'NotPermitted')).message).toBe(
        `output a: namespace ${shop.namespace} may not write to ${namespace}: start the operator with --allow-output ${shop.namespace}:${namespace}`,
      );
    }
    await shop.delete();
    expect(await hub.writes({ namespace, resource: 'secrets' })).toMatchObject([{ user: 'sandbox-admin' }]);
  });

  test('is NamespaceNotFound until the namespace is made, and the other outputs are renewed', async ({ expect }) => {
    const shop = await withOutputs([{ name: 'a', namespace: 'later' }, { name: 'b' }]);
    const { message } = await shop.until('OutputsReady', 'False', 'NamespaceNotFound');
    expect(message).toBe('output a: the hub has no namespace later: create it');
    expect((await shop.notReady('NamespaceNotFound')).status.outputs).toMatchObject([{ name: 'b' }]);
    await renew(hub, `${shop.key}-b`);
    await addNamespaces(hub, 'later');
    await shop.ready();
    expect(await namesIn('later')).toEqual([`${shop.namespace}-shop-a`]);
  });

  test('names each failing output, and one that fails does not hold up the others', async ({ expect }) => {
    const outputs = [
      { name: 'label', labels: { long: 'x'.repeat(64) } },
      { name: 'place', secretName: '{location}' },
      { name: 'good' },
      { name: 'twin', secretName: 'shop-good' },
    ];
    const shop = await register(sandbox, KUBECONFIG, { spec: { outputs } });
    const { message } = await shop.until('OutputsReady', 'False', 'WriteFailed');
    expect(message.split('; ')).toEqual([
      expect.stringMatching(/^output label: the hub refused the write: .*metadata\.labels.* no more than 63/),
      'output place: a kubeconfig cluster has no {location}: remove that placeholder',
      `output twin: output good has Secret ${shop.key}-good: set another secretName`,
    ]);
    expect(await shop.token('good')).toBe('static');
  });

  test('is WriteFailed for a new label that the hub refuses, and renewal goes on', async ({ expect }) => {
    const shop = await withOutputs([{ name: 'a', labels: { good: 'a' } }]);
    await shop.ready();
    await shop.edit({ outputs: [{ name: 'a', labels: { good: 'b', bad: '-' } }] });
    await shop.notReady('WriteFailed');
    expect((await renew(hub, `${shop.key}-a`)).metadata.labels).toEqual({ ...marksOf(shop), good: 'a' });
  });

  test('is WriteFailed for exec on an AKS cluster without Entra sign-in', async ({ expect }) => {
    const cluster = clouds.aks.addCluster({ backend, entra: false });
    const shop = await register(sandbox, cluster, { spec: { outputs: [{ name: 'a', exec: {} }] } });
    expect((await shop.until('OutputsReady', 'False', 'WriteFailed')).message).toContain('needs a cluster with Entra');
  });

  test('is CredentialExpired while no token can be had, and heals', async ({ expect }) => {
    const cluster = gke({ tokenLifeSeconds: 8 });
    const shop = await register(sandbox, cluster);
    await shop.ready();
    const mend = cluster.identity.fault({ status: 500 }, { kind: 'login' });
    await eventually(async () => {
      const { message } = await shop.until('OutputsReady', 'False', 'CredentialExpired');
      expect(message).toContain((await shop.secret()).metadata.annotations[EXPIRES_AT]);
    });
    cluster.identity.tokenLifeSeconds = 3600;
    mend();
    await shop.ready();
    expect(clouds.authenticate(backend.id, await shop.token())).toBeDefined();
  });
});

describe.concurrent('we never change a cloud or a spec', () => {
  test('the manifest applied again through five rotations stays at generation 1', async ({ expect }) => {
    const cluster = gke();
    const shop = await register(sandbox, cluster);
    for (let rotation = 0; rotation < 5; rotation++) {
      await shop.ready();
      await renew(hub, `${shop.key}-kubeconfig`);
      await register(sandbox, cluster, { namespace: shop.namespace });
    }
    const { generation, managedFields } = (await shop.get()).metadata;
    expect(generation).toBe(1);
    const owning = (field: string) =>
      managedFields.flatMap(({ manager, fieldsV1 }: Json) => (fieldsV1[field] ? manager : []));
    expect([owning('f:spec'), owning('f:status')]).toEqual([['sandbox'], ['mooring']]);
  });

  test("another writer's finalizer stays beside ours, and a cleared status field goes", async ({ expect }) => {
    const shop = await withOutputs([]);
    const { apiVersion, kind, spec } = await shop.get();
    const rivals = ['a', 'b', 'c', 'd', 'e'].map(async (name) => {
      const metadata = { namespace: shop.namespace, name };
      await hub.apply({ apiVersion, kind, metadata, spec });
      await hub.apply({ apiVersion, kind, metadata: { ...metadata, finalizers: ['example.com/theirs'] }, spec });
      return eventually(async () => {
        const object = await hub.get(kind, `${shop.namespace}/${name}`);
        return object.status?.phase === 'Running' && object.metadata.finalizers.toSorted();
      });
    });
    for (const finalizers of await Promise.all(rivals)) {
      expect(finalizers).toEqual(['example.com/theirs', 'mooring.dev/cleanup']);
    }

    await eventually(async () => expect((await shop.get()).status).toMatchObject({ nodes: { total: 3 } }));
    await shop.edit({ health: { enabled: false } });
    const { status } = await shop.ready();
    expect([status.nodes, status.identity]).toEqual([undefined, undefined]);
    expect(status.conditions.map(({ type }: Json) => type)).toEqual(['Ready', 'ProviderSynced', 'OutputsReady']);

    await hub.delete(kind, `${shop.namespace}/a`);
    const finalizersOfA = async () => (await hub.get(kind, `${shop.namespace}/a`)).metadata.finalizers;
    await eventually(async () => expect(await finalizersOfA()).toEqual(['example.com/theirs']));
  });
});

describe.concurrent('an output is never withdrawn because of an error, and is updated in place', () => {
  const troubles = { 403: 'AuthorizationFailed', 404: 'ResourceNotFound', 500: 'CloudUnavailable' };

  test.for([...Object.entries(troubles), ['no keys', 'SecretNotFound']])(
    'a watch sees no delete and no lost label after %s',
    async ([trouble, reason], { expect }) => {
      const cluster = gke();
      const outputs = [{ name: 'argocd', format: 'ArgoCD', labels: { at: '{location}' } }];
      const spec = { interval: '5s', inheritLabels: ['tier'], outputs };
      const shop = await register(sandbox, cluster, { labels: { tier: 'prod' }, spec });
      await shop.ready();
      const { uid, labels } = (await shop.secret('argocd')).metadata;
      const watch = await hub.watch('Secret', {
        namespace: shop.namespace,
        fieldSelector: 'metadata.name=shop-argocd',
      });

      const mend = Number(trouble)
        ? cluster.identity.fault({ status: Number(trouble) }, { operation: 'GetCluster' })
        : undefined;
      const mendLists = mend && cluster.identity.fault({ status: Number(trouble) }, { operation: 'ListClusters' });
      if (!mend) await hub.delete('Secret', `${shop.key}-input`);
      await shop.until('ProviderSynced', 'False', reason);
      // A new generation starts from nothing but the status and the outputs.
      await shop.edit({ interval: '6s' });
      await shop.until('ProviderSynced', 'False', reason);

      mend?.();
      mendLists?.();
      await shop.setInput(cluster.secretData);
      await shop.until('ProviderSynced', 'True');
      const { resourceVersion } = (await renew(hub, `${shop.key}-argocd`)).metadata;
      await eventually(() => watch.events.some(({ object }) => object.metadata.resourceVersion === resourceVersion));
      watch.stop();
      for (const { type, object } of watch.events) {
        expect([type, object.metadata.uid, object.metadata.labels]).toEqual(['MODIFIED', uid, labels]);
      }
    },
  );

  test("it is mended when edited, stripped or deleted, and others' labels and annotations stay", async ({ expect }) => {
    const shop = await withOutputs([{ name: 'argocd', format: 'ArgoCD', labels: { own: 'a' } }]);
    await shop.ready();
    const key = `${shop.key}-argocd`;
    const written = backupOf(await shop.secret('argocd'));
    const theirs = { labels: { theirs: 'x' }, annotations: { theirs: 'y' } };
    const shared = await hub.patch('Secret', key, { metadata: theirs });
    const nulls = (map: object) => Object.fromEntries(Object.keys(map).map((name) => [name, null]));

    for (const edit of [
      { data: { server: 'eA==', name: null, extra: 'eA==' } },
      { metadata: { labels: { own: 'b', 'mooring.dev/cluster-name': 'other' } } },
      { metadata: { labels: nulls(written.metadata.labels) } },
      { metadata: { annotations: nulls(written.metadata.annotations) } },
      { metadata: { annotations: { 'mooring.dev/receipt': '{', [RENEW_AT]: '2999-01-01T00:00:00Z' } } },
      { metadata: { ownerReferences: null } },
    ]) {
      await hub.patch('Secret', key, edit);
      await eventually(async () => expect(backupOf(await hub.get('Secret', key))).toEqual(backupOf(shared)));
    }
    expect((await hub.get('Secret', key)).metadata.uid).toBe(shared.metadata.uid);

    await hub.delete('Secret', key);
    await eventually(async () => expect(backupOf(await hub.get('Secret', key))).toEqual(written));
  });

  test('but one that was made immutable is replaced, so that it can be renewed', async ({ expect }) => {
    const shop = await withOutputs([{ name: 'kubeconfig' }]);
    await shop.ready();
    await hub.patch('Secret', `${shop.key}-kubeconfig`, { immutable: true, metadata: { labels: { theirs: 'x' } } });
    const { immutable, metadata } = await renew(hub, `${shop.key}-kubeconfig`);
    expect([immutable, metadata.labels.theirs]).toEqual([undefined, 'x']);
  });
});

describe.concurrent('we touch no Secret that is not ours', () => {
  test("one in the way is a SecretConflict until it goes, be it a user's or another cluster's", async ({ expect }) => {
    const other = await withOutputs([{ name: 'a', secretName: 'others' }], { name: 'other' });
    const { namespace } = other;
    await other.ready();
    const before = [await hub.get('Secret', `${namespace}/others`), await putSecret(namespace, 'users')];
    const outputs = ['others', 'users'].map((name) => ({ name, secretName: name }));
    const shop = await withOutputs(outputs, { namespace });
    const { message } = await shop.until('OutputsReady', 'False', 'SecretConflict');
    for (const { name } of outputs) expect(message).toContain(`Secret ${namespace}/${name} exists and is not this`);
    await shop.delete();
    expect(await Promise.all(outputs.map(({ name }) => hub.get('Secret', `${namespace}/${name}`)))).toEqual(before);

    await (await withOutputs(outputs, { namespace })).notReady('SecretConflict');
    await Promise.all([other.delete(), hub.delete('Secret', `${namespace}/users`)]);
    expect((await shop.ready()).status.outputs).toHaveLength(2);
  });

  test('a copy of an output stays as it is, whether or not its annotations were copied', async ({ expect }) => {
    const shop = await withOutputs([{ name: 'kubeconfig' }]);
    await shop.ready();
    const { data, metadata } = await shop.secret();
    const { name, labels, annotations } = metadata;
    const places = [
      { namespace: await sandbox.namespace(), name },
      { namespace: await sandbox.namespace(), name },
      { namespace: shop.namespace, name: 'whole' },
      { namespace: shop.namespace, name: 'labelled' },
    ];
    const copies = [];
    for (const [index, at] of places.entries()) {
      const copied = { ...at, labels, annotations: index % 2 === 0 ? annotations : undefined };
      copies.push(await putSecret(at.namespace, at.name, { metadata: copied, data }));
    }
    await renew(hub, `${shop.key}-kubeconfig`);
    await shop.delete();
    expect(await shop.secret()).toBeUndefined();
    expect(await Promise.all(places.map((at) => hub.get('Secret', `${at.namespace}/${at.name}`)))).toEqual(copies);
  });

  test("Cluster API's own <name>-kubeconfig counts as served, and is left alone", async ({ expect }) => {
    const namespace = await sandbox.namespace();
    const theirs = { type: 'cluster.x-k8s.io/secret', stringData: { value: KUBECONFIG } };
    const before = await putSecret(namespace, 'shop-kubeconfig', theirs);
    const kubeconfig = { secretRef: { name: 'shop-kubeconfig' } };
    const shop = await register(sandbox, '', { namespace, spec: { kubeconfig } });
    expect((await shop.ready()).status.outputs).toEqual([
      { name: 'kubeconfig', namespace, secretName: 'shop-kubeconfig' },
    ]);

    await shop.edit({ outputs: [{ name: 'another', secretName: 'shop-kubeconfig' }] });
    await shop.notReady('SecretConflict');
    await shop.delete();
    expect(await shop.secret()).toEqual(before);
  });
});

describe.concurrent('deletion', () => {
  test.for([false, true])('never writes a shared input; delete-when-unused: %s', async (isAsked, { expect }) => {
    const [cluster, namespace] = [gke(), await sandbox.namespace()];
    const metadata = { namespace, name: 'keys', labels: { 'mooring.dev/delete-when-unused': String(isAsked) } };
    const keys = await putSecret(namespace, 'keys', { metadata, stringData: cluster.secretData });
    const spec = { credentials: { secretRef: { name: 'keys' } } };
    const [first, ...others] = await Promise.all(
      ['a', 'b', 'c'].map((name) => register(sandbox, cluster, { namespace, name, spec })),
    );
    for (const each of [first, ...others]) await each?.ready();

    await first?.delete();
    expect(await hub.get('Secret', `${namespace}/keys`)).toEqual(keys);
    await Promise.all(others.map((each) => each.delete()));
    expect(await hub.get('Secret', `${namespace}/keys`)).toEqual(isAsked ? undefined : keys);
    const writes = await storedWrites(hub, { namespace });
    expect(writes.filter((write) => write.endsWith(' keys'))).toEqual(isAsked ? ['delete secrets keys'] : []);
  });

  test('ends for a paused cluster, which until then gets no call and no write', async ({ expect }) => {
    const own = await StandIn.start({ clouds });
    const cluster = gke({ backend: own });
    const shop = await register(sandbox, cluster, {
      spec: { interval: '5s', outputs: [{ name: 'a' }, { name: 'b' }] },
    });
    await shop.ready();
    await shop.edit({ paused: true });
    await shop.until('Ready', 'Unknown', 'Paused');
    await eventually(() => own.openConnections === 0);
    const traffic = () => [own.requests, cluster.identity.calls().length];
    const before = traffic();
    await hub.delete('Secret', `${shop.key}-a`);

    // A cluster that is not paused tells when a poll and a mending would have happened.
    const pacer = gke();
    await register(sandbox, pacer, { spec: { interval: '5s' } });
    await eventually(() => pacer.identity.calls().filter(({ kind }) => kind !== 'login').length >= 3);
    expect(await shop.secret('a')).toBeUndefined();
    await shop.delete();
    expect(await namesIn(shop.namespace)).toEqual(['shop-input']);
    expect(traffic()).toEqual(before);
  });

  test('ends with CleanupSkipped where the hub refuses to delete an output', async ({ expect }) => {
    const shop = await withOutputs([{ name: 'guarded' }, { name: 'plain' }]);
    await shop.ready();
    await hub.apply(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: { name: guard }
spec:
  matchConstraints:
    resourceRules: [{ apiGroups: [''], apiVersions: [v1], operations: [DELETE], resources: [secrets], resourceNames: [shop-guarded] }]
  validations: [{ expression: 'false' }]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: { name: guard }
spec: { policyName: guard, validationActions: [Deny] }`);
    const dryRun = `/api/v1/namespaces/${shop.namespace}/secrets/shop-guarded?dryRun=All`;
    await eventually(async () => (await hub.request('DELETE', dryRun)).status === 422);
    await shop.delete();
    expect(await namesIn(shop.namespace)).toEqual(['shop-guarded', 'shop-input']);
    expect(await shop.events()).toContain('Warning CleanupSkipped');
  });
});

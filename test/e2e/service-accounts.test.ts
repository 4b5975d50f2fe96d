// `serviceAccount` outputs, against a real workload API server.
import { readFile } from 'node:fs/promises';
import { afterAll, describe, test } from 'vitest';
import { parseManifests } from '../sandbox/admin-client.ts';
import { cloudNames } from '../sandbox/clouds/index.ts';
import { eventually, type Json, startSandbox } from '../sandbox/index.ts';
import { repoPath } from '../sandbox/paths.ts';
import { Relay } from '../sandbox/relay.ts';
import { addNamespaces, claimsOf, EXPIRES_AT, renew, RENEW_AT, storedWrites } from '../support/outputs.ts';
import { register, type Registration } from '../support/registration.ts';

const sandbox = await startSandbox();
afterAll(() => sandbox.stop());
const { hub, clouds } = sandbox;
const [workload] = await Promise.all([
  sandbox.startWorkload('workload', { flags: ['--service-account-max-token-expiration=1h'] }),
  sandbox.startOperator({ args: ['--hub-name', 'east'] }),
]);
await addNamespaces(workload, 'web', 'db');

const RBAC = 'rbac.authorization.k8s.io/v1';
const VIEW = { clusterRole: 'view' };
const gke = (options = {}) => clouds.addCluster('gke', { backend: workload, ...options });
const output = (serviceAccount: object, rest = {}) => ({ outputs: [{ name: 'kubeconfig', serviceAccount, ...rest }] });
const withAccount = (serviceAccount: object, cluster = gke()) =>
  register(sandbox, cluster, { spec: output(serviceAccount) });
const accountOf = (namespace: string, name = 'kubeconfig') => `east.${namespace}.shop.${name}`;
const keyOfAccount = ({ namespace }: Registration, name?: string) => `mooring-system/${accountOf(namespace, name)}`;

/** The status of listing each of these with a token. */
function tryListing(token: string, ...paths: string[]): Promise<number[]> {
  return Promise.all(paths.map(async (path) => (await workload.request('GET', `/api/v1/${path}`, { token })).status));
}

/** Each binding of the output's account, as `role` or `role in namespace`. */
async function bindingsOf({ namespace }: Registration): Promise<string[]> {
  const all = [...(await workload.list('ClusterRoleBinding')), ...(await workload.list('RoleBinding'))];
  return all
    .filter(({ subjects }) => subjects?.some(({ name }: Json) => name === accountOf(namespace)))
    .map(({ roleRef, metadata }) => roleRef.name + (metadata.namespace ? ` in ${metadata.namespace}` : ''));
}

function binding(name: string, role: string, subject: object) {
  const roleRef = { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name: role };
  return { apiVersion: RBAC, kind: 'ClusterRoleBinding', metadata: { name }, roleRef, subjects: [subject] };
}

async function behindRelay() {
  const relay = await Relay.start(workload.port);
  const { id, ca, authority } = workload;
  return { relay, cluster: gke({ backend: { id, ca, authority, port: relay.port } }) };
}

// First and alone, as the others would make the namespace for it.
test('the first account brings the namespace mooring-system, and nothing else is written', async ({ expect }) => {
  const cluster = gke();
  const shop = await withAccount(VIEW, cluster);
  await shop.ready();
  await shop.delete();
  const account = accountOf(shop.namespace);
  await eventually(async () =>
    expect(await storedWrites(workload, { user: cluster.identity.username })).toEqual([
      'create namespaces mooring-system',
      `create serviceaccounts ${account}`,
      `create clusterrolebindings mooring:${account}:view`,
      `create serviceaccounts/token ${account}`,
      `delete serviceaccounts ${account}`,
      `delete clusterrolebindings mooring:${account}:view`,
    ]),
  );
});

describe.concurrent('with and without a serviceAccount', () => {
  test('deletion ends with no cloud, no credentials and no cluster, and says CleanupSkipped', async ({ expect }) => {
    const { relay, cluster } = await behindRelay();
    const shop = await withAccount(VIEW, cluster);
    await shop.ready();
    await relay.set('hang');
    cluster.identity.fault('hang');
    await hub.delete('Secret', `${shop.key}-input`);
    await shop.delete();
    await relay.stop();
    expect(await hub.list('Secret', { namespace: shop.namespace })).toEqual([]);
    const events = await hub.list('Event', { namespace: shop.namespace, fieldSelector: 'reason=CleanupSkipped' });
    expect(events).toMatchObject([{ type: 'Warning', message: expect.stringContaining(keyOfAccount(shop)) }]);
  });

  test('a view token lists pods and is refused Secrets; revoked, it is refused', async ({ expect }) => {
    const shop = await withAccount(VIEW);
    await shop.ready();
    const token = await shop.token();
    expect(claimsOf(token).sub).toBe(`system:serviceaccount:mooring-system:${accountOf(shop.namespace)}`);
    await eventually(async () => expect(await tryListing(token, 'pods', 'secrets')).toEqual([200, 403]));

    await shop.edit({ outputs: [] });
    await eventually(async () => expect(await shop.secret()).toBeUndefined());
    expect([await workload.get('ServiceAccount', keyOfAccount(shop)), await bindingsOf(shop)]).toEqual([undefined, []]);
    await eventually(async () => expect(await tryListing(token, 'pods')).toEqual([401]));
  });

  test('a namespaced token is refused elsewhere; a changed role or list replaces the bindings', async ({ expect }) => {
    const shop = await withAccount({ clusterRole: 'cluster-admin' });
    await shop.ready();
    const token = await shop.token();
    const paths = ['namespaces/web/pods', 'namespaces/web/secrets', 'namespaces/db/pods', 'pods'];
    for (const [serviceAccount, bindings, answers] of [
      [{ clusterRole: 'view', namespaces: ['web'] }, ['view in web'], [200, 403, 403, 403]],
      [{ clusterRole: 'edit', namespaces: ['web', 'db'] }, ['edit in db', 'edit in web'], [200, 200, 200, 403]],
      [{ clusterRole: 'edit', namespaces: ['db'] }, ['edit in db'], [403, 403, 200, 403]],
      [VIEW, ['view'], [200, 403, 200, 200]],
    ] as const) {
      await shop.edit(output(serviceAccount));
      await shop.ready();
      expect(await bindingsOf(shop)).toEqual(bindings);
      await eventually(async () => expect(await tryListing(token, ...paths)).toEqual(answers));
    }
    expect(await shop.token()).toBe(token);
  });

  test('an account or binding that someone deletes or edits is made again', async ({ expect }) => {
    const shop = await withAccount(VIEW);
    await shop.ready();
    const first = await shop.token();
    await workload.patch('ClusterRoleBinding', `mooring:${accountOf(shop.namespace)}:view`, { subjects: null });
    await workload.delete('ServiceAccount', keyOfAccount(shop));
    await eventually(async () => (await shop.token()) !== first);
    await shop.ready();
    await eventually(async () => expect(await tryListing(await shop.token(), 'pods')).toEqual([200]));
  });

  test('it recovers unaided from an outage in which its token fell due', async ({ expect }) => {
    const { relay, cluster } = await behindRelay();
    const shop = await withAccount(VIEW, cluster);
    await shop.ready();
    const first = await shop.token();
    await relay.set('refuse');
    const renewed = renew(hub, `${shop.key}-kubeconfig`);
    await shop.notReady('ConnectionFailed');
    expect(await shop.token()).toBe(first);
    await relay.set('pass');
    await renewed;
    await shop.ready();
    expect(await tryListing(await shop.token(), 'pods')).toEqual([200]);
    await relay.stop();
  });

  test.for([
    ['10m', 600],
    ['24h', 3600],
  ] as const)('a ttl of %s goes by the %i s that the server really gave', async ([ttl, seconds], { expect }) => {
    const shop = await withAccount({ ...VIEW, ttl });
    await shop.ready();
    const { iat, exp } = claimsOf(await shop.token());
    const { annotations } = (await shop.secret()).metadata;
    expect(exp - iat).toBe(seconds);
    expect(Date.parse(annotations[EXPIRES_AT]) / 1000).toBeCloseTo(exp, -0.5);
    const share = (Date.parse(annotations[RENEW_AT]) / 1000 - iat) / seconds;
    expect(share).toSatisfy((value: number) => value >= 0.69 && value <= 0.8);
  });

  test('moving renew-at into the past renews that one token', async ({ expect }) => {
    const outputs = ['a', 'b'].map((name) => ({ name, serviceAccount: VIEW }));
    const shop = await register(sandbox, gke(), { spec: { outputs } });
    await shop.ready();
    const other = await shop.secret('b');
    await renew(hub, `${shop.key}-a`);
    await eventually(async () => expect(await tryListing(await shop.token('a'), 'pods')).toEqual([200]));
    expect(await shop.secret('b')).toEqual(other);
  });

  test('a client certificate of ours does not reach the output', async ({ expect }) => {
    const admin = await workload.authority.issueClient({ user: 'admin', groups: ['system:masters'] });
    const shop = await register(sandbox, workload.kubeconfigFor(admin), { spec: output(VIEW) });
    await shop.ready();
    expect(await shop.kubeconfig()).not.toContain('client-');
    await eventually(async () => expect(await tryListing(await shop.token(), 'pods', 'secrets')).toEqual([200, 403]));
  });

  test('existing makes only a token, once that account is there, and never deletes it', async ({ expect }) => {
    const cluster = gke();
    const shop = await withAccount({ existing: { namespace: 'web', name: 'deployer' } }, cluster);
    expect((await shop.until('OutputsReady', 'False', 'WriteFailed')).message).toContain(
      'no ServiceAccount web/deployer',
    );
    await workload.apply({
      apiVersion: 'v1',
      kind: 'ServiceAccount',
      metadata: { namespace: 'web', name: 'deployer' },
    });
    await shop.ready();
    expect(claimsOf(await shop.token()).sub).toBe('system:serviceaccount:web:deployer');
    await shop.delete();
    const writes = await storedWrites(workload, { user: cluster.identity.username });
    expect(writes).toEqual(['create serviceaccounts/token deployer']);
  });

  test("an output that turns to the provider's credential has its account revoked", async ({ expect }) => {
    const cluster = gke();
    const shop = await withAccount(VIEW, cluster);
    await shop.ready();
    await shop.edit({ outputs: [{ name: 'kubeconfig' }] });
    await shop.ready();
    expect(clouds.authenticate(workload.id, await shop.token())?.username).toBe(cluster.identity.username);
    await eventually(async () => expect(await bindingsOf(shop)).toEqual([]));
    expect(await workload.get('ServiceAccount', keyOfAccount(shop))).toBeUndefined();
  });

  test('Orphan leaves the account and its binding working, without our labels', async ({ expect }) => {
    const shop = await register(sandbox, gke(), { spec: output(VIEW, { deletionPolicy: 'Orphan' }) });
    await shop.ready();
    await shop.delete();
    const left = [
      await workload.get('ServiceAccount', keyOfAccount(shop)),
      await workload.get('ClusterRoleBinding', `mooring:${accountOf(shop.namespace)}:view`),
    ];
    expect(left.map(({ metadata }) => metadata.labels)).toEqual([undefined, undefined]);
    await eventually(async () => expect(await tryListing(await shop.token(), 'pods')).toEqual([200]));
  });

  test('deleting a paused cluster still revokes', async ({ expect }) => {
    const shop = await withAccount(VIEW);
    await shop.ready();
    await shop.edit({ paused: true });
    await shop.until('Ready', 'Unknown', 'Paused');
    await shop.delete();
    expect([await workload.get('ServiceAccount', keyOfAccount(shop)), await bindingsOf(shop)]).toEqual([undefined, []]);
  });

  test("others' accounts and bindings are never taken over or deleted", async ({ expect }) => {
    const namespace = await sandbox.namespace();
    const account = (name: string) => ({ namespace: 'mooring-system', name: accountOf(namespace, name) });
    const theirs = [];
    for (const object of [
      { apiVersion: 'v1', kind: 'ServiceAccount', metadata: account('a') },
      binding(`mooring:${account('b').name}:view`, 'view', { kind: 'User', name: 'someone' }),
      binding(`extra-${namespace}`, 'edit', { kind: 'ServiceAccount', ...account('c') }),
    ]) {
      theirs.push(await workload.apply(object));
    }
    const outputs = ['a', 'b', 'c'].map((name) => ({ name, serviceAccount: VIEW }));
    const shop = await register(sandbox, gke(), { namespace, spec: { outputs } });
    await eventually(async () => {
      const { message } = await shop.until('OutputsReady', 'False', 'ServiceAccountConflict');
      expect(message).toMatch(
        /^output a: .* ServiceAccount .* not ours.*; output b: .* ClusterRoleBinding .* not ours/,
      );
      expect((await shop.get()).status.outputs).toMatchObject([{ name: 'c' }]);
    });

    await shop.delete();
    for (const object of theirs) {
      const key = [object.metadata.namespace ?? [], object.metadata.name].flat().join('/');
      expect(await workload.get(object.kind, key)).toEqual(object);
    }
    for (const name of ['b', 'c'])
      expect(await workload.get('ServiceAccount', keyOfAccount(shop, name))).toBeUndefined();
  });

  test('RoleNotFound keeps the old rights and their renewal, and heals when the role is made', async ({ expect }) => {
    const shop = await withAccount(VIEW);
    await shop.ready();
    await shop.edit(output({ clusterRole: 'later' }));
    expect((await shop.until('OutputsReady', 'False', 'RoleNotFound')).message).toContain('no ClusterRole later');
    await renew(hub, `${shop.key}-kubeconfig`);
    expect(await bindingsOf(shop)).toEqual(['view']);

    await workload.apply({ apiVersion: RBAC, kind: 'ClusterRole', metadata: { name: 'later' } });
    await shop.ready();
    expect(await bindingsOf(shop)).toEqual(['later']);
  });

  test("NamespaceNotFound names the cluster's missing namespace, and heals", async ({ expect }) => {
    const shop = await withAccount({ ...VIEW, namespaces: ['soon', 'web'] });
    const { message } = await shop.until('OutputsReady', 'False', 'NamespaceNotFound');
    expect(message).toContain('the cluster has no namespace soon:');
    await addNamespaces(workload, 'soon');
    await shop.ready();
    expect(await bindingsOf(shop)).toEqual(['view in soon', 'view in web']);
  });

  test('Forbidden names our identity, and the rights in deploy/examples are enough', async ({ expect }) => {
    const cluster = gke({ groups: ['mooring'] });
    const shop = await withAccount(VIEW, cluster);
    const { message } = await shop.until('OutputsReady', 'False', 'Forbidden');
    expect(message).toContain(`let ${cluster.identity.username} manage ServiceAccounts`);

    await workload.apply(parseManifests(await readFile(repoPath('deploy/examples/cluster-rights.yaml'), 'utf8')));
    await shop.ready();
    await shop.edit(output({ clusterRole: 'cluster-admin' }));
    await shop.notReady('Forbidden');
    const kept = { name: 'kept', serviceAccount: VIEW, deletionPolicy: 'Orphan' };
    await shop.edit({ outputs: [...output({ clusterRole: 'edit', namespaces: ['web'] }).outputs, kept] });
    await shop.ready();
    expect(await bindingsOf(shop)).toEqual(['edit in web']);
    await shop.delete();
    expect(await bindingsOf(shop)).toEqual([]);
    expect(await shop.events()).not.toContain('Warning CleanupSkipped');
  });

  test('TokenRejected at a GKE DNS endpoint names the setting, and no such token is published', async ({ expect }) => {
    const cluster = gke({ endpoints: { public: false, private: false, dns: true } });
    const shop = await withAccount(VIEW, cluster);
    expect((await shop.until('OutputsReady', 'False', 'TokenRejected')).message).toContain(
      '--enable-k8s-tokens-via-dns',
    );
    expect(await shop.secret()).toBeUndefined();

    cluster.enableK8sTokensViaDns = true;
    await shop.ready();
    expect(await shop.kubeconfig()).not.toContain('certificate-authority');
    expect(await sandbox.kubectlWith(await shop.kubeconfig(), ['get', '--raw', '/api/v1/pods'])).toMatchObject({
      code: 0,
    });
  });

  test.for(cloudNames)(
    'without one, we only read from %s and write nothing in the cluster',
    async (cloud, { expect }) => {
      const cluster = clouds.addCluster(cloud, { backend: workload });
      const shop = await register(sandbox, cluster);
      const user = (await shop.ready()).status.identity;
      await shop.edit({ outputs: [{ name: 'argocd', format: 'ArgoCD' }] });
      await shop.ready();
      await shop.delete();
      expect(await workload.writes({ user, resource: 'selfsubjectreviews' })).not.toEqual([]);
      expect(await storedWrites(workload, { user })).toEqual([]);
      expect(clouds.calls.list({ cloud, kind: 'unsupported' })).toEqual([]);
      expect(cluster.identity.calls().filter(({ kind }) => kind === 'get' || kind === 'list')).not.toEqual([]);
    },
  );
});

// Webhooks, policies and other tenants of the hub get in the operator's way.
import { afterAll, describe, test } from 'vitest';
import { StandIn } from '../sandbox/clouds/stand-in.ts';
import { eventually, operatorUser, startSandbox } from '../sandbox/index.ts';
import { renderKubeconfig } from '../sandbox/kubeconfig.ts';
import { conditionOf, register } from '../support/registration.ts';

const sandbox = await startSandbox();
afterAll(() => sandbox.stop());
const { hub, clouds } = sandbox;
const backend = await StandIn.start({ clouds, tokens: { old: 'admin', new: 'admin' } });
const silent = Object.assign(await StandIn.start(), { behaviour: 'hang' });
await sandbox.startOperator();

const kubeconfigWith = (token: string) => renderKubeconfig(backend, { token });

/** Puts a webhook in the way of one kind of the operator's writes in a namespace, and gives the function that takes it away. */
async function obstruct(namespace: string, operation: string, resource: string, how: 'hang' | 'fail') {
  const url = how === 'hang' ? silent.url : `${backend.url}/no-webhook`;
  await hub.apply(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: { name: ${namespace} }
webhooks:
  - name: obstacle.example.com
    clientConfig: { url: '${url}', caBundle: ${btoa(silent.ca)} }
    namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: ${namespace} } }
    matchConditions: [{ name: operator, expression: "request.userInfo.username == '${operatorUser}' || request.dryRun" }]
    rules:
      - { apiGroups: [''], apiVersions: [v1], operations: [${operation}], resources: [${resource}] }
      - { apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [configmaps] }
    timeoutSeconds: 30
    sideEffects: None
    admissionReviewVersions: [v1]`);
  const path = `/api/v1/namespaces/${namespace}/configmaps?dryRun=All&timeout=1s`;
  await eventually(async () => (await hub.request('POST', path, { body: { metadata: { name: 'a' } } })).status >= 500);
  return () => hub.delete('ValidatingWebhookConfiguration', namespace);
}

describe.concurrent('a webhook that hangs', () => {
  test('gives WriteFailed once the credential has run out', async ({ expect }) => {
    const cluster = clouds.addCluster('gke', { backend, tokenLifeSeconds: 10 });
    const shop = await register(sandbox, cluster);
    await shop.ready();
    const clear = await obstruct(shop.namespace, 'UPDATE', 'secrets', 'hang');
    expect((await shop.until('OutputsReady', 'False', 'WriteFailed')).message).toContain('admission webhooks');
    cluster.identity.tokenLifeSeconds = 3600;
    await clear();
    await shop.ready();
  });

  test('gives WriteFailed for a credential that never runs out, too', async ({ expect }) => {
    const shop = await register(sandbox, kubeconfigWith('old'));
    await shop.ready();
    const clear = await obstruct(shop.namespace, 'UPDATE', 'secrets', 'hang');
    await shop.setInput({ value: kubeconfigWith('new') });
    await shop.notReady('WriteFailed');
    await clear();
    await shop.ready();
    expect(await shop.token()).toBe('new');
  });

  test('does not keep a deletion from ending', async ({ expect }) => {
    const outputs = ['a', 'b', 'c', 'd'].map((name) => ({ name }));
    const shop = await register(sandbox, kubeconfigWith('old'), { spec: { outputs } });
    await shop.ready();
    await obstruct(shop.namespace, 'DELETE', 'secrets', 'hang');
    await shop.delete();
    expect(await shop.events()).toContain('Warning CleanupSkipped');
  });
});

describe.concurrent('a webhook that fails', () => {
  test("a ServiceAccount's token is named in the status", async ({ expect }) => {
    const account = { namespace: await sandbox.namespace(), name: 'fleet' };
    const annotations = { 'mooring.dev/cloud-identity': 'true' };
    await hub.apply({ apiVersion: 'v1', kind: 'ServiceAccount', metadata: { ...account, annotations } });
    const clear = await obstruct(account.namespace, 'CREATE', 'serviceaccounts/token', 'fail');
    const identity = clouds.eks.addIdentity({ serviceAccount: account });
    const spec = { credentials: { serviceAccountRef: { name: account.name } } };
    const shop = await register(sandbox, clouds.addCluster('eks', { backend, identity }), { ...account, spec });
    expect(conditionOf(await shop.notReady('CloudUnavailable'), 'Ready').message).toContain('obstacle.example.com');
    await clear();
    await shop.ready();
  });

  test('new Secrets does not cost an immutable output its place', async ({ expect }) => {
    const shop = await register(sandbox, kubeconfigWith('old'));
    await shop.ready();
    await hub.patch('Secret', `${shop.key}-kubeconfig`, { immutable: true });
    const clear = await obstruct(shop.namespace, 'CREATE', 'secrets', 'fail');
    await shop.setInput({ value: kubeconfigWith('new') });
    await shop.notReady('WriteFailed');
    expect(await shop.token()).toBe('old');
    await clear();
    await shop.ready();
    expect(await shop.token()).toBe('new');
  });
});

test.concurrent("another tenant's Secret does not pass for an output by its marks", async ({ expect }) => {
  const shop = await register(sandbox, kubeconfigWith('old'));
  await shop.ready();
  const { labels, annotations } = (await shop.secret()).metadata;
  const namespace = await sandbox.namespace();
  const receipt = { ...JSON.parse(annotations['mooring.dev/receipt']), at: `${namespace}/copy`, output: 'other' };
  const metadata = { namespace, name: 'copy', labels, annotations: { 'mooring.dev/receipt': JSON.stringify(receipt) } };
  await hub.apply({ apiVersion: 'v1', kind: 'Secret', metadata });
  await shop.setInput({ value: kubeconfigWith('new') });
  await eventually(async () => (await shop.token()) === 'new');
  await shop.delete();
  expect(await hub.get('Secret', `${namespace}/copy`)).toBeDefined();
});

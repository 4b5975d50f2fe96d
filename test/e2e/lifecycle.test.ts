import { afterAll, beforeAll, describe, test } from 'vitest';
import { cloudNames } from '../sandbox/clouds/index.ts';
import { type ApiServer, eventually, type Operator, type Sandbox, startSandbox } from '../sandbox/index.ts';
import { conditionOf, register, type Registration } from '../support/registration.ts';

let sandbox: Sandbox;
let workload: ApiServer;
let operator: Operator;

beforeAll(async () => {
  sandbox = await startSandbox();
  [workload, operator] = await Promise.all([sandbox.startWorkload('workload'), sandbox.startOperator()]);
});
afterAll(() => sandbox?.stop());

async function whoami(shop: Registration): Promise<string> {
  const args = ['auth', 'whoami', '-o', 'jsonpath={.status.userInfo.username}'];
  const { stdout, stderr } = await sandbox.kubectlWith(await shop.kubeconfig(), args);
  return stdout || stderr;
}

async function leftIn({ namespace }: Registration): Promise<string[]> {
  return (await sandbox.hub.list('Secret', { namespace })).map(({ metadata }) => metadata.name);
}

describe.concurrent('from apply to delete', () => {
  test.for(cloudNames)('%s', async (cloud, { expect }) => {
    const cluster = sandbox.clouds.addCluster(cloud, {
      backend: workload,
      phase: 'Provisioning',
      tokenLifeSeconds: 20,
    });
    const username = cluster.identity.username.replace('{{SessionName}}', 'mooring');
    const shop = await register(sandbox, cluster, { spec: { interval: '5s' } });

    expect((await shop.notReady('Provisioning')).status).toMatchObject({ phase: 'Provisioning', outputs: [] });
    expect(await shop.secret()).toBeUndefined();

    cluster.setPhase('Running');
    const { status } = await shop.ready();
    expect(status).toMatchObject({
      provider: cloud.toUpperCase(),
      phase: 'Running',
      endpoint: `https://${cluster.address}`,
      identity: username,
      outputs: [{ name: 'kubeconfig', namespace: shop.namespace, secretName: 'shop-kubeconfig' }],
    });
    expect(status.conditions.map(({ type, status: value }: Record<string, string>) => `${type}=${value}`)).toEqual(
      ['Ready', 'ProviderSynced', 'Reachable', 'Authenticated', 'OutputsReady'].map((type) => `${type}=True`),
    );
    // On a busy machine, so short a token can run out on its way to the cluster.
    const works = () => eventually(async () => expect(await whoami(shop)).toBe(username));
    await works();

    const [first, { metadata }] = [await shop.token(), await shop.secret()];
    await eventually(async () => (await shop.token()) !== first);
    await works();
    expect((await shop.secret()).metadata.uid).toBe(metadata.uid);

    cluster.remove();
    const gone = await shop.notReady('ResourceNotFound');
    expect(gone.status.phase).toBe('Error');
    expect(conditionOf(gone, 'Ready').message).toContain(cluster.name);
    expect(await shop.secret()).toBeDefined();
    await eventually(async () => expect(await shop.events()).toContain('Warning ResourceNotFound'));

    await shop.delete();
    expect(await leftIn(shop)).toEqual(['shop-input']);
  });

  test('kubeconfig', async ({ expect }) => {
    const own = await sandbox.startWorkload('own');
    const as = async (name: string) => own.kubeconfigFor({ token: await own.serviceAccountToken('default', name) });
    const shop = await register(sandbox, await as('first'));

    const { status } = await shop.ready();
    expect(status).toMatchObject({ provider: 'Kubeconfig', phase: 'Running', endpoint: own.url });
    expect(status.version).toMatch(/^1\.34\./);
    expect(await whoami(shop)).toBe('system:serviceaccount:default:first');
    expect(await shop.writes()).toEqual(['patch externalclusters', 'create secrets', 'update externalclusters/status']);

    await shop.setInput({ value: await as('second') });
    await eventually(async () => expect(await whoami(shop)).toBe('system:serviceaccount:default:second'));

    await own.stop();
    expect((await shop.notReady('ConnectionFailed')).status.phase).toBe('Error');

    await shop.delete();
    expect(await leftIn(shop)).toEqual(['shop-input']);
  });
});

test('logs no secret, and dials nothing beyond the sandbox', ({ expect }) => {
  const { text } = operator.logs();
  expect(sandbox.clouds.issuedSecrets().length).toBeGreaterThan(6);
  expect(sandbox.clouds.issuedSecrets().filter((secret) => text.includes(secret))).toEqual([]);
  expect(operator.refused()).toEqual([]);
});

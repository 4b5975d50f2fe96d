// Registering, watching, entering and releasing clusters, from the installed package and with the real operator.
import { lstat, readFile, rename, stat, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { parseManifests } from '../sandbox/admin-client.ts';
import { cloudNames } from '../sandbox/clouds/index.ts';
import { eventually, type Json, startSandbox } from '../sandbox/index.ts';
import { Relay } from '../sandbox/relay.ts';
import { secret } from '../support/etcd-cluster.ts';
import { installedPackage } from '../support/package.ts';
import { adminOf, contexts, externalCluster, rowsOf, Terminal, untilReady } from '../support/terminal.ts';

const [sandbox] = await Promise.all([startSandbox(), installedPackage()]);
afterAll(() => sandbox.stop());
const { hub, clouds } = sandbox;
const [workload, operator] = await Promise.all([
  sandbox.startWorkload('workload'),
  sandbox.startOperator({ args: ['--allow-output', '*:default'] }),
]);

/** Registers a new GKE cluster as `shop`, in a terminal's own namespace. */
async function withShop(options: { tokenLifeSeconds?: number; groups?: string[] } = {}, spec: object = {}) {
  const terminal = await Terminal.open(sandbox);
  const { namespace } = terminal;
  const cloud = clouds.addCluster('gke', { backend: workload, ...options });
  await hub.apply([
    secret(namespace, 'cloud', cloud.secretData),
    externalCluster(namespace, 'shop', { ...cloud.spec, credentials: { secretRef: { name: 'cloud' } }, ...spec }),
  ]);
  return { terminal, namespace, cloud, ready: (status?: string) => untilReady(hub, `${namespace}/shop`, status) };
}

async function register(namespace: string, name: string, kubeconfig: string, status?: string) {
  await hub.apply([
    secret(namespace, name, { kubeconfig }),
    externalCluster(namespace, name, { kubeconfig: { secretRef: { name } } }),
  ]);
  await untilReady(hub, `${namespace}/${name}`, status);
}

describe('with the operator running', { concurrent: true }, () => {
  test.each(cloudNames)('import registers from the id of %s, and waits', async (name) => {
    const terminal = await Terminal.open(sandbox);
    const cloud = clouds.addCluster(name, { backend: workload, name: 'shop', phase: 'Provisioning' });
    await hub.apply(secret(terminal.namespace, 'cloud', cloud.secretData));
    const importing = terminal.start(`mooring import ${cloud.resource} --secret cloud --wait`);
    await eventually(() => expect(importing.stderr).toContain('Provisioning: '));
    cloud.setPhase('Running');
    // An edit has the cloud asked at once.
    await hub.patch('ExternalCluster', `${terminal.namespace}/shop`, { spec: { interval: '5s' } });

    expect(await importing.exited).toBe(0);
    expect(importing.stdout).toBe('externalcluster.mooring.dev/shop created\n');
    expect(importing.stderr).toMatch(/shop is Ready\.\n$/);
    expect(await hub.get('Secret', `${terminal.namespace}/shop-kubeconfig`)).toBeDefined();
  });

  test('import prints with --dry-run, repeats harmlessly, and replaces nothing', async () => {
    const terminal = await Terminal.open(sandbox);
    const arn = 'arn:aws:eks:eu-central-1:000122223333:cluster/My_Shop';
    const role = 'arn:aws:iam::000122223333:role/fleet';
    const command = `mooring import ${arn} --service-account fleet --role-arn ${role} --label tier=prod`;
    await terminal.ok(`KUBECONFIG=none ${command} --dry-run | kubectl create -f -`);
    expect(await hub.get('ExternalCluster', `${terminal.namespace}/my-shop`)).toMatchObject({
      metadata: { labels: { tier: 'prod' } },
      spec: {
        eks: { accountId: '000122223333', name: 'My_Shop', roleArn: role },
        credentials: { serviceAccountRef: { name: 'fleet' } },
      },
    });
    await untilReady(hub, `${terminal.namespace}/my-shop`, 'False');

    expect(await terminal.run(`${command} --wait --timeout 1ms`)).toEqual({
      code: 1,
      stdout: 'externalcluster.mooring.dev/my-shop unchanged\n',
      stderr: expect.stringMatching(/^error: .* is registered, but not Ready after .*fleet.*\n$/),
    });
    expect(await terminal.mistake(`mooring import ${arn} --operator-identity`)).toContain(
      'already exists, and differs',
    );
    expect(await terminal.mistake(`${command} --label team=a`)).toContain('differs in metadata.labels.team');
    expect(await terminal.mistake(`mooring import ${arn} --name b --service-account a`)).toContain('needs eks.roleArn');

    const key = `${terminal.namespace}/my-shop`;
    await hub.patch('ExternalCluster', key, { metadata: { finalizers: ['example.com/keep', 'mooring.dev/cleanup'] } });
    await terminal.ok('kubectl delete xc my-shop --wait=false');
    expect(await terminal.mistake(command)).toContain('is being deleted');
  });

  test('import --from-context copies one context with its files, however the kubeconfig was saved', async () => {
    const terminal = await Terminal.open(sandbox);
    terminal.write('ca.crt', workload.ca);
    terminal.write('token', `${await workload.serviceAccountToken('default', 'lab')}\n`);
    const all = parse(
      contexts({ hub: await adminOf(hub, terminal.namespace), lab: workload.kubeconfigFor({ tokenFile: 'token' }) }),
    );
    all.clusters[1].cluster = { server: workload.url, 'certificate-authority': 'ca.crt' };
    terminal.write('config', `\uFEFF${JSON.stringify(all, undefined, 2).replaceAll('\n', '\r\n')}`);

    await terminal.ok('mooring import --from-context lab --wait');
    const { status } = await hub.get('ExternalCluster', `${terminal.namespace}/lab`);
    expect(status.identity).toBe('system:serviceaccount:default:lab');
    const { data } = await hub.get('Secret', `${terminal.namespace}/lab-credentials`);
    expect(parse(atob(data.kubeconfig)).users).toEqual([{ name: 'lab', user: { token: expect.any(String) } }]);

    all.users[1].user = { exec: { apiVersion: 'client.authentication.k8s.io/v1', command: 'aws' } };
    terminal.write('config', JSON.stringify(all));
    expect(await terminal.mistake('mooring import --from-context lab --name b')).toContain('exec is refused');
  });

  test('status puts trouble first, and describe and check give its mend', async () => {
    const { terminal, namespace, cloud, ready } = await withShop();
    await hub.apply(externalCluster(namespace, 'zoo', { kubeconfig: { secretRef: { name: 'absent' } } }));
    await Promise.all([ready(), untilReady(hub, `${namespace}/zoo`, 'False')]);

    const table = await terminal.run('kubectl mooring status -o wide');
    expect(table.stderr).toBe('1 of 2 clusters ready.\n');
    const [zoo, shop] = rowsOf(table.stdout);
    expect([zoo?.[0], zoo?.at(-1)]).toEqual(['zoo', expect.stringMatching(/^SecretNotFound: .*absent.*create it/)]);
    expect(shop).toMatchObject({ 0: 'shop', 1: 'GKE', 2: 'True', 3: 'Running', 7: `https://${cloud.address}`, 8: '-' });
    expect(shop?.[6]).toMatch(/^in 5\dm$/);

    const described = await terminal.run('mooring describe zoo');
    expect(described).toMatchObject({ code: 0, stderr: expect.stringMatching(/^warning: Node pools are left out/) });
    expect(described.stdout).toMatch(/ProviderSynced +False +SecretNotFound .*create it/);

    const [checked, typo] = await Promise.all([
      terminal.run('mooring check zoo'),
      terminal.run('mooring check zo -o json'),
    ]);
    expect([typo.code, JSON.parse(typo.stdout).at(-1)]).toMatchObject([1, { step: 'Cluster', result: 'failed' }]);
    expect(checked).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/^error: Secret: .*absent.*create it.*\n$/),
    });
  });

  test("describe shows outputs, node pools and Events, and others' text stays text", async () => {
    const { terminal, namespace, cloud, ready } = await withShop();
    const { metadata } = await ready();
    for (const [name, status] of Object.entries({ a: 'True', b: 'False' })) {
      await workload.apply({
        apiVersion: 'v1',
        kind: 'Node',
        metadata: { name, labels: { 'cloud.google.com/gke-nodepool': 'blue' } },
      });
      await workload.patch(
        'Node',
        name,
        { status: { conditions: [{ type: 'Ready', status }], nodeInfo: { kubeletVersion: 'v1.34.1' } } },
        'status',
      );
    }
    const message = 'one\x1b[2J\x1b]0;title\x07\ntwo\x9b';
    const involvedObject = { namespace, name: 'shop', uid: metadata.uid };
    const body = { metadata: { name: 'odd' }, involvedObject, type: 'Warning', reason: 'Odd', message };
    await hub.request('POST', `/api/v1/namespaces/${namespace}/events`, { body });

    const text = await terminal.ok('mooring describe shop');
    expect(text).toContain(`Cloud id:   ${cloud.resource}\n`);
    expect(text).toMatch(new RegExp(`kubeconfig +Kubeconfig +${namespace}/shop-kubeconfig +in 4\\dm +in 5\\dm\n`));
    expect(text).toMatch(/blue +1\/2 +v1\.34\.1/);
    expect(text).toMatch(/Warning +Odd +one two\n/);
    const json = await terminal.ok('mooring describe shop -o json');
    expect(JSON.parse(json).events).toContainEqual(expect.objectContaining({ message }));
    expect(text + json).not.toMatch(/[^\P{Cc}\n]/u);
  });

  test('check passes step by step, and names the right that an output lacks', async () => {
    const outputs = [{ name: 'kubeconfig' }, { name: 'ci', serviceAccount: { clusterRole: 'view' } }];
    const [strong, weak] = await Promise.all([withShop({}, { outputs }), withShop({ groups: [] }, { outputs })]);
    await strong.ready();
    const steps: Json[] = JSON.parse(await strong.terminal.ok('mooring check shop -o json'));
    expect(steps.map(({ step, result }) => `${step} ${result}`)).toEqual(
      ['Hub', 'Version', 'CRDs', 'Leader', 'Secret', 'DNS', 'TLS', 'Identity', 'Rights', 'Ready'].map(
        (step) => `${step} ${step === 'Leader' ? 'warning' : 'ok'}`,
      ),
    );
    expect(steps[7].detail).toBe(strong.cloud.identity.username);

    await eventually(async () => expect((await weak.ready('False')).status.outputs).toHaveLength(1));
    expect(await weak.terminal.run('mooring check shop')).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/^error: Rights: .*create serviceaccounts\/token in mooring-system/),
    });
  });

  test.for([
    ['DNS', (text: string) => text.replace('127.0.0.1', 'absent.sandbox.test'), 'cannot resolve absent.sandbox.test'],
    ['TLS', (text: string) => text.replace(btoa(workload.ca), btoa(hub.ca)), "the kubeconfig's CA"],
    ['Identity', () => workload.kubeconfigFor({ token: 'stale' }), 'refuses the credential'],
  ] as const)('check stops at %s', async ([step, spoil, mend]) => {
    const terminal = await Terminal.open(sandbox);
    const { namespace } = terminal;
    // As with Cluster API, the input is the output too.
    await hub.apply([
      secret(namespace, 'lab-kubeconfig', { value: spoil(await adminOf(workload)) }),
      externalCluster(namespace, 'lab', { kubeconfig: { secretRef: { name: 'lab-kubeconfig' } } }),
    ]);
    await eventually(async () =>
      expect((await untilReady(hub, `${namespace}/lab`, 'False')).status.outputs).toHaveLength(1),
    );
    const { code, stdout, stderr } = await terminal.run('HTTPS_PROXY= mooring check lab');
    expect(code).toBe(1);
    expect(stdout).toMatch(new RegExp(`\nfailed +${step} .*\nfailed +Ready .*\n$`));
    expect(stderr).toMatch(new RegExp(`^error: ${step}: .*${mend}.*\n$`));
  });

  test('a merged context works for kubectl across a rotation, where a printed kubeconfig runs out', async () => {
    const { terminal, namespace, cloud, ready } = await withShop({ tokenLifeSeconds: 12 });
    const before = `# My clusters.\n${await readFile(terminal.kubeconfig, 'utf8')}`;
    await rename(terminal.write('config', before), join(terminal.home, 'dotfile'));
    await symlink('dotfile', terminal.kubeconfig);
    await ready();
    const whoami = 'kubectl auth whoami -o jsonpath={.status.userInfo.username}';
    // On a busy machine, so short a token can run out on its way from the plugin to the cluster.
    const works = () => eventually(async () => expect(await terminal.ok(whoami)).toBe(cloud.identity.username));
    const printed = await eventually(() => terminal.ok('mooring kubeconfig shop | tee shop.yaml'));
    await eventually(() => terminal.ok('mooring kubeconfig shop --merge --use'));
    await works();

    const after = await readFile(terminal.kubeconfig, 'utf8');
    expect(after).toMatch(/^# My clusters\.\n/);
    expect(after).not.toContain('token');
    expect(parse(after).users).toMatchObject([parse(before).users[0], { name: `mooring-${namespace}-shop` }]);
    expect((await lstat(terminal.kubeconfig)).isSymbolicLink()).toBe(true);
    expect((await stat(terminal.kubeconfig)).mode & 0o777).toBe(0o600);

    const { token } = parse(printed).users[0].user;
    await eventually(() => clouds.authenticate(workload.id, token) === undefined);
    await works();
  });

  test('a merged context withholds the credential from an old address, until it is merged again', async () => {
    const terminal = await Terminal.open(sandbox);
    const { namespace } = terminal;
    const admin = await adminOf(workload);
    await register(namespace, 'lab', admin);
    const merge = 'mooring kubeconfig lab --merge --name lab --into lab.yaml';
    const use = 'KUBECONFIG=lab.yaml kubectl --context lab get --raw /api/v1/namespaces/default';
    await terminal.ok(merge);

    const relay = await Relay.start(workload.port);
    await hub.apply(secret(namespace, 'lab', { kubeconfig: admin.replace(`:${workload.port}`, `:${relay.port}`) }));
    await eventually(async () => {
      expect(atob((await hub.get('Secret', `${namespace}/lab-kubeconfig`)).data.value)).toContain(`:${relay.port}`);
    });
    const advice = `"mooring kubeconfig lab --merge --context hub -n ${namespace} --from-output kubeconfig"`;
    expect(await terminal.run(use)).toMatchObject({ code: 1, stderr: expect.stringContaining(advice) });
    expect(JSON.parse(await terminal.ok(`${merge} && ${use}`)).kind).toBe('Namespace');
    await relay.stop();
  });

  test("--merge leaves a broken or locked file, and the hub's own name, alone", async () => {
    const terminal = await Terminal.open(sandbox);
    await register(terminal.namespace, 'lab', await adminOf(workload));
    const files = { broken: 'users: [', locked: '# mine\n', first: '' };
    for (const [name, text] of Object.entries({ ...files, 'locked.lock': '' })) terminal.write(name, text);
    const merge = 'mooring kubeconfig lab --merge';
    expect(
      await Promise.all([
        terminal.mistake(`${merge} --into broken`),
        terminal.mistake(`${merge} --into locked`),
        terminal.mistake(`KUBECONFIG=first:config ${merge} --name hub`),
      ]),
    ).toEqual([
      expect.stringMatching(/broken is left as it was: line 1 is not valid YAML/),
      expect.stringMatching(/remove .*locked\.lock$/),
      expect.stringMatching(/config already uses the name hub/),
    ]);
    for (const [name, text] of Object.entries(files))
      expect(await readFile(join(terminal.home, name), 'utf8')).toBe(text);
  });

  test('--merge keeps spec.proxyUrl for a Secret that is its own output, and knows whose current context wins', async () => {
    const terminal = await Terminal.open(sandbox);
    const { namespace } = terminal;
    const proxy = await Relay.start(workload.port);
    const proxyUrl = `http://127.0.0.1:${proxy.port}`;
    await hub.apply([
      secret(namespace, 'lab-kubeconfig', { value: await adminOf(workload) }),
      externalCluster(namespace, 'lab', { kubeconfig: { secretRef: { name: 'lab-kubeconfig' } }, proxyUrl }),
    ]);
    await eventually(async () =>
      expect((await untilReady(hub, `${namespace}/lab`, 'False')).status.outputs).toHaveLength(1),
    );
    const merge = 'echo --- >> config; KUBECONFIG=config:second mooring kubeconfig lab --merge --into second --use';
    expect((await terminal.run(merge)).stderr).toMatch(/that file's current one\.\nwarning: an earlier file/);
    expect(await terminal.ok('cat second')).toContain(`proxy-url: ${proxyUrl}\n`);
    await proxy.stop();
  });

  test('an exec output is printed, and cannot be merged', async () => {
    const { terminal, ready } = await withShop({}, { outputs: [{ name: 'people', exec: {} }] });
    await ready();
    const [printed] = parseManifests(await terminal.ok('mooring kubeconfig shop'));
    expect(printed.users[0].user.exec.command).toBe('gke-gcloud-auth-plugin');
    expect(await terminal.mistake('mooring kubeconfig shop --merge')).toContain('holds no credential');
  });
});

test('once the operator is stopped, status and check say so, and release lets go', async () => {
  const outputs = [{ name: 'kubeconfig' }, { name: 'far', namespace: 'default', labels: { team: 'a' } }];
  const { terminal, namespace, cloud, ready } = await withShop({}, { outputs });
  const keys = [`${namespace}/shop-kubeconfig`, `default/${namespace}-shop-far`];
  await ready();
  await operator.stop();
  // Only now one with a Lease, which a starved machine could make it lose during the tests above.
  const leader = await sandbox.startOperator({ args: ['--leader-elect', '--watch-namespace', 'default'] });
  await eventually(async () => (await hub.list('Lease', { namespace: 'mooring-system' })).length > 0);
  expect(await terminal.ok('mooring check')).toMatch(/^ok +Leader .* holds Lease mooring-system\/mooring/m);
  expect(await terminal.mistake('mooring release --yes')).toContain('an operator holds Lease mooring-system/mooring');
  await hub.apply(externalCluster(namespace, 'spare', { kubeconfig: { secretRef: { name: 'absent' } } }));
  await hub.patch('ExternalCluster', `${namespace}/spare`, { metadata: { finalizers: ['mooring.dev/cleanup'] } });
  expect(await terminal.ok('mooring release spare --yes --force')).toBe(
    `ExternalCluster ${namespace}/spare released, 0 outputs orphaned\n`,
  );
  await hub.delete('ExternalCluster', `${namespace}/spare`);

  await leader.stop();
  await eventually(async () => (await terminal.run('mooring check')).stderr.includes('nobody holds Lease'));
  await hub.apply({
    apiVersion: 'mooring.dev/v1alpha1',
    kind: 'ClusterDiscovery',
    metadata: { namespace, name: 'all', finalizers: ['mooring.dev/cleanup'] },
    spec: { ...cloud.discoverySpec, credentials: { secretRef: { name: 'cloud' } } },
  });
  const past = { 'mooring.dev/expires-at': '2020-01-01T00:00:00Z' };
  await hub.patch('Secret', `${namespace}/shop-kubeconfig`, { metadata: { annotations: past } });
  await hub.patch('ExternalCluster', `${namespace}/shop`, {
    metadata: { finalizers: ['example.com/keep', 'mooring.dev/cleanup'] },
  });
  const before = await Promise.all(keys.map((key) => hub.get('Secret', key)));
  const [status, check, credential, declined] = await Promise.all([
    terminal.ok('mooring status -o yaml'),
    terminal.run('mooring check'),
    terminal.mistake('mooring credential shop'),
    terminal.run('echo n | mooring release'),
  ]);
  expect(parse(status)).toMatchObject([{ name: 'shop', ready: 'False', reason: 'CredentialExpired' }]);
  expect(check).toMatchObject({ code: 1, stderr: expect.stringMatching(/^error: Leader: nobody holds Lease/) });
  expect(credential).toContain('ran out at 2020-01-01');
  expect(declined).toMatchObject({
    code: 1,
    stdout: '',
    stderr: expect.stringContaining(`default/${namespace}-shop-far`),
  });
  expect(await Promise.all(keys.map((key) => hub.get('Secret', key)))).toEqual(before);

  expect(await terminal.ok('echo y | mooring release')).toContain(`${namespace}/shop released, 2 outputs orphaned`);
  const after = await Promise.all(keys.map((key) => hub.get('Secret', key)));
  expect(after.map(({ data }) => data)).toEqual(before.map(({ data }) => data));
  expect(after.map(({ metadata }) => [metadata.labels, metadata.ownerReferences])).toEqual([
    [undefined, undefined],
    [{ team: 'a' }, undefined],
  ]);
  expect((await hub.get('ExternalCluster', `${namespace}/shop`)).metadata.finalizers).toEqual(['example.com/keep']);
  expect((await hub.get('ClusterDiscovery', `${namespace}/all`)).metadata.finalizers).toBeUndefined();
  const others = (await hub.list('ExternalCluster')).filter(({ metadata }) => metadata.namespace !== namespace);
  expect(others.filter(({ metadata }) => !metadata.finalizers)).toEqual([]);
});

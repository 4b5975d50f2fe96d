import { ApiException, CoreV1Api, KubernetesObjectApi, PatchStrategy, setHeaderOptions } from '@kubernetes/client-node';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test, type TestContext } from 'vitest';
import { parse } from 'yaml';
import {
  ApiError,
  type ClusterConnection,
  ClusterConnectionError,
  ClusterConnections,
  ClusterNotFoundError,
  type ConnectionsOptions,
} from '../../src/connections/index.ts';
import { type ApiServer, eventually, type Sandbox, startSandbox } from '../sandbox/index.ts';
import { renderKubeconfig } from '../sandbox/kubeconfig.ts';
import { repoPath } from '../sandbox/paths.ts';
import { run } from '../sandbox/process.ts';
import { Relay } from '../sandbox/relay.ts';
import { secret } from '../support/etcd-cluster.ts';
import { libraryExamples } from '../support/library-examples.ts';

// Installing goes on while the servers start.
const examples = libraryExamples();
let sandbox: Sandbox;
/** Tests share its nodes, and each names its own after its namespace. */
let workload: ApiServer;

beforeAll(async () => {
  sandbox = await startSandbox({ crds: false, hub: { auditReads: true } });
  workload = await sandbox.startWorkload('workload');
  for (const server of [sandbox.hub, workload]) {
    await server.apply({
      apiVersion: 'rbac.authorization.k8s.io/v1',
      kind: 'ClusterRoleBinding',
      metadata: { name: 'tests' },
      roleRef: { kind: 'ClusterRole', name: 'cluster-admin' },
      subjects: [{ kind: 'Group', name: 'system:serviceaccounts:default' }],
    });
  }
});

afterAll(() => sandbox?.stop());

const VERSION = { path: '/version' };
const addNode = (server: ApiServer, name: string, labels = {}) =>
  server.apply({ apiVersion: 'v1', kind: 'Node', metadata: { name, labels } });
const failure = (call: Promise<unknown>) =>
  call.then(
    () => expect.unreachable(),
    (error) => error,
  );

/** A server remembers a good token for 10 s. */
async function revoke(server: ApiServer, account: string, token: string) {
  await server.delete('ServiceAccount', `default/${account}`);
  await eventually(async () => (await server.request('GET', '/api', { token })).status === 401);
}

async function whoAmI(connection: ClusterConnection) {
  const body = { apiVersion: 'authentication.k8s.io/v1', kind: 'SelfSubjectReview' };
  const path = '/apis/authentication.k8s.io/v1/selfsubjectreviews';
  return JSON.stringify(await connection.request({ method: 'POST', path, body }));
}

/** A registered cluster, with a relay in front of it and another in front of the hub. */
async function setUp({ onTestFinished }: TestContext, options: ConnectionsOptions = {}) {
  const { hub } = sandbox;
  const namespace = await sandbox.namespace();
  const cluster = { namespace, name: 'shop' };
  const relayTo = async (server: ApiServer) => {
    const relay = await Relay.start(server.port);
    onTestFinished(() => relay.stop());
    return Object.assign(relay, { url: `https://127.0.0.1:${relay.port}`, ca: server.ca });
  };
  const [relay, hubRelay] = [await relayTo(workload), await relayTo(hub)];
  const token = await workload.serviceAccountToken('default', namespace);
  const store = (value: string, key = 'value') => hub.apply(secret(namespace, 'shop-kubeconfig', { [key]: value }));
  const publish = (login: string, server: { url: string; ca: string } = relay) =>
    store(renderKubeconfig(server, { token: login }));
  await publish(token);

  const kubeconfig = join(sandbox.dir, `${namespace}.kubeconfig`);
  await writeFile(
    kubeconfig,
    renderKubeconfig(hubRelay, { token: await hub.serviceAccountToken('default', namespace) }),
  );
  const errors: unknown[] = [];
  const connections = await ClusterConnections.open({ kubeconfig, onError: (error) => errors.push(error), ...options });
  onTestFinished(() => connections.close());

  /** How often the Secret was read. A marker shows that the audit log has caught up. */
  let markers = 0;
  const reads = async () => {
    const name = `marker-${++markers}`;
    await hub.get('Secret', `${namespace}/${name}`);
    await eventually(async () => (await hub.audit({ namespace, name })).length > 0);
    return (await hub.audit({ namespace, name: 'shop-kubeconfig', verb: 'get' })).length;
  };
  /** Records changes to this test's nodes, as `name: before > after` of their label v. */
  const follow = (connection: ClusterConnection) => {
    const seen: string[] = [];
    const stop = connection.nodes.subscribe((before, after) => {
      const [prefix, name] = (before ?? after)!.metadata.name.split('.');
      const [from, to] = [before, after].map((node) => node?.metadata.labels?.v ?? '-');
      if (prefix === namespace) seen.push(`${name}: ${from} > ${to}`);
    });
    return { seen, stop };
  };
  const setNode = (name: string, v: string, server = workload) => addNode(server, `${namespace}.${name}`, { v });
  return {
    connections,
    cluster,
    namespace,
    token,
    relay,
    hubRelay,
    relayTo,
    errors,
    store,
    publish,
    reads,
    follow,
    setNode,
  };
}

describe.concurrent('the library', () => {
  test('the documented example labels nodes across token rotations, and ends when closed', async ({
    onTestFinished,
  }) => {
    // It labels every node, so the hub stands in for its cluster.
    const { hub } = sandbox;
    const namespace = await sandbox.namespace();
    const rotate = async (turn: number) => {
      const token = await hub.serviceAccountToken('default', `turn-${turn}`);
      await hub.apply(secret(namespace, 'shop-kubeconfig', { value: hub.kubeconfigFor({ token }) }));
      return token;
    };
    const labelled = (name: string) =>
      eventually(async () => (await hub.get('Node', name)).metadata.labels?.['example.com/cluster'] === 'shop');
    let token = await rotate(0);
    await addNode(hub, 'node-0');
    const program = (await examples).start('label-nodes.ts', [namespace, 'shop'], { KUBECONFIG: hub.kubeconfig });
    onTestFinished(() => program.signal('SIGKILL'));
    await labelled('node-0');

    for (const turn of [1, 2]) {
      const next = await rotate(turn);
      await revoke(hub, `turn-${turn - 1}`, token);
      token = next;
      await addNode(hub, `node-${turn}`);
      await labelled(`node-${turn}`);
      const user = `system:serviceaccount:default:turn-${turn}`;
      await eventually(async () => (await hub.writes({ user, name: `node-${turn}`, code: 200 })).length === 1);
    }
    await eventually(() => program.stdout.includes('labelled node-2\n'));
    expect([await program.stop(), program.stderr]).toEqual([0, '']);
  });

  test('subscriptions catch up with what changed while the token was revoked and the watch was cut', async (context) => {
    const { connections, cluster, namespace, token, relay, publish, follow, setNode } = await setUp(context);
    await setNode('a', '1');
    const { seen } = follow(await connections.get(cluster));
    await eventually(() => seen.length === 1);
    await revoke(workload, namespace, token);
    await relay.set('refuse');
    await setNode('a', '2');
    await setNode('brief', '1');
    await workload.delete('Node', `${namespace}.brief`);
    await setNode('a', '3');
    await relay.set('pass');
    await publish(await workload.serviceAccountToken('default', namespace));
    // The watch goes on where it was after one failure. After two it lists again, and tells the difference.
    const everyStep = ['a: - > 1', 'a: 1 > 2', 'brief: - > 1', 'brief: 1 > -', 'a: 2 > 3'];
    await eventually(() => expect([everyStep, ['a: - > 1', 'a: 1 > 3']]).toContainEqual(seen));
  });

  test('follows a cluster whose old address went dead, unasked', async (context) => {
    const { connections, cluster, token, relay, relayTo, errors, publish, follow, setNode } = await setUp(context);
    await setNode('a', '1');
    await setNode('b', '1');
    const { seen } = follow(await connections.get(cluster));
    await eventually(() => seen.length === 2);
    await relay.stop();
    await setNode('a', '2');
    await publish(token, await relayTo(workload));
    await eventually(() => expect(seen).toEqual(['a: - > 1', 'b: - > 1', 'a: 1 > 2']));
    expect(errors[0]).toMatchObject({ name: 'ClusterConnectionError', cluster });
  });

  test('fifty callers share one connection and one read, and nothing is dialled', async (context) => {
    const { connections, cluster, relay, reads } = await setUp(context);
    const all = await Promise.all(Array.from({ length: 50 }, () => connections.get({ ...cluster })));
    expect(new Set([...all, await connections.get(cluster)]).size).toBe(1);
    expect([await reads(), relay.connections]).toEqual([1, 0]);
  });

  // Alone, as fifty handshakes beside the other tests can outlast the 10 s that a connection gets.
  test('fifty 401s cause one read, and each call is retried', { concurrent: false }, async (context) => {
    const { connections, cluster, token, publish, reads } = await setUp(context);
    await publish('stale');
    const connection = await connections.get(cluster);
    await publish(token);
    const replies = await Promise.all(Array.from({ length: 50 }, () => connection.request(VERSION)));
    for (const reply of replies) expect(reply).toMatchObject({ major: '1' });
    expect(await reads()).toBe(2);
  });

  test('a 401 is retried once, and no more', async (context) => {
    const { connections, cluster, publish, reads } = await setUp(context);
    await publish('stale');
    const connection = await connections.get(cluster);
    await publish('also-stale');
    const error = await failure(connection.request(VERSION));
    expect(error).toBeInstanceOf(ClusterConnectionError);
    expect(error).toMatchObject({ cluster, cause: { status: 401 } });
    expect(await reads()).toBe(2);
  });

  test('a new token keeps the sockets, and a new address replaces them', async (context) => {
    const { connections, cluster, namespace, relay, relayTo, publish } = await setUp(context);
    const connection = await connections.get(cluster);
    const hashes = [connection.kubeconfigHash];
    const reread = async () => {
      connections.invalidate(cluster);
      expect(await connections.get(cluster)).toBe(connection);
      hashes.push(connection.kubeconfigHash);
      return whoAmI(connection);
    };
    await whoAmI(connection);
    await reread();
    const token = await workload.serviceAccountToken('default', `${namespace}-next`);
    await publish(token);
    expect(await reread()).toContain(`${namespace}-next`);
    expect(relay.connections).toBe(1);

    const moved = await relayTo(workload);
    await publish(token, moved);
    await reread();
    await eventually(() => expect([relay.open, moved.open]).toEqual([0, 1]));
    expect(hashes.map((hash) => hashes.indexOf(hash))).toEqual([0, 0, 2, 3]);
  });

  test('a new CA replaces the sockets, so that the old one is no longer trusted', async (context) => {
    const { connections, cluster, token, relay, publish } = await setUp(context, { refreshIntervalMs: 0 });
    const connection = await connections.get(cluster);
    await connection.request(VERSION);
    await publish(token, { url: relay.url, ca: sandbox.hub.ca });
    expect(await failure(connection.request(VERSION))).toMatchObject({ cluster, cause: { reason: 'TLSFailed' } });
  });

  test('when another cluster takes the name, subscribers get the difference and typed clients follow', async (context) => {
    const { connections, cluster, namespace, publish, follow, setNode } = await setUp(context);
    const other = sandbox.hub;
    // Written first, so that a watch resumed from the old cluster's version would pass them over.
    await setNode('both', 'new', other);
    await setNode('came', 'new', other);
    await setNode('both', 'old');
    await setNode('went', 'old');
    const connection = await connections.get(cluster);
    const core = new CoreV1Api(await connection.configuration());
    const { seen } = follow(connection);
    await eventually(() => seen.length === 2);

    await publish(await other.serviceAccountToken('default', namespace), other);
    connections.invalidate(cluster);
    // The example's label, which comes at any time, shows as no change of ours.
    const changes = () => seen.slice(2).filter((line) => !line.endsWith('new > new'));
    await eventually(() => expect(changes()).toEqual(['went: old > -', 'both: old > new', 'came: - > new']));
    expect(await connection.nodes.get(`${namespace}.went`)).toBeUndefined();
    expect((await core.readNode({ name: `${namespace}.came` })).metadata?.labels).toMatchObject({ v: 'new' });
  });

  test('the node cache starts on demand, answers from memory and shows a patch at once', async (context) => {
    const { connections, cluster, namespace, relay, setNode } = await setUp(context);
    const name = `${namespace}.a`;
    await setNode('a', '1');
    await workload.patch('Node', name, { status: { images: [{ names: ['big'] }], capacity: { cpu: '2' } } }, 'status');
    const { nodes } = await connections.get(cluster);
    expect(relay.connections).toBe(0);

    const node = await nodes.get(name);
    expect([node?.status.capacity, node?.status.images]).toEqual([{ cpu: '2' }, undefined]);
    expect(await nodes.list()).toContain(node);
    const labels = [{ v: null }, { x: '1' }, { y: '1' }, { x: '2' }];
    await Promise.all(labels.map((each) => nodes.patch(name, { metadata: { labels: each } })));
    expect(await failure(nodes.patch('absent', {}))).toMatchObject({ name: 'ApiError', status: 404 });
    await relay.stop();
    expect((await nodes.get(name))?.metadata.labels).toEqual({ x: '2', y: '1' });
  });

  test('a late subscriber hears of what is there, and a failing one harms no other', async (context) => {
    const { connections, cluster, errors, follow, setNode } = await setUp(context);
    await setNode('a', '1');
    const connection = await connections.get(cluster);
    await connection.nodes.list();
    const fault = new Error('a fault in a listener');
    connection.nodes.subscribe(() => {
      throw fault;
    });
    const [leaving, staying] = [follow(connection), follow(connection)];
    await eventually(() => leaving.seen.length === 1);
    leaving.stop();
    await setNode('a', '2');
    await eventually(() => expect(staying.seen).toEqual(['a: - > 1', 'a: 1 > 2']));
    expect(leaving.seen).toEqual(['a: - > 1']);
    expect(errors).toContain(fault);
  });

  test('a first list that fails is an error and no endless wait, and the cache recovers', async (context) => {
    const { connections, cluster, namespace, relay, setNode } = await setUp(context);
    await setNode('a', '1');
    await relay.set('refuse');
    const { nodes } = await connections.get(cluster);
    const error = await failure(nodes.get('any'));
    expect(error).toBeInstanceOf(ClusterConnectionError);
    expect(error.message).toContain(`cluster ${namespace}/shop: the connection to 127.0.0.1:${relay.port} was refused`);
    await relay.set('pass');
    expect(await eventually(() => nodes.get(`${namespace}.a`))).toBeDefined();
  });

  test('typed clients share the sockets and the retry', async (context) => {
    const { connections, cluster, namespace, token, relay, publish } = await setUp(context);
    await publish('stale');
    const configuration = await (await connections.get(cluster)).configuration();
    await publish(token);
    const core = new CoreV1Api(configuration);
    const map = { namespace: 'default', name: namespace };

    const made = await core.createNamespacedConfigMap({ ...map, body: { metadata: map, data: { a: 'é' } } });
    expect(made.metadata?.creationTimestamp).toBeInstanceOf(Date);
    await core.patchNamespacedConfigMap({ ...map, body: [{ op: 'add', path: '/data/b', value: '2' }] });
    const merge = setHeaderOptions('Content-Type', PatchStrategy.MergePatch);
    await core.patchNamespacedConfigMap({ ...map, body: { data: { c: '3' } } }, merge);
    const applied = { apiVersion: 'v1', kind: 'ConfigMap', metadata: map, data: { d: '4' } };
    const objects = new KubernetesObjectApi(configuration);
    await objects.patch(applied, undefined, undefined, 'test', true, PatchStrategy.ServerSideApply);
    const { items } = await core.listNamespacedConfigMap({ ...map, fieldSelector: `metadata.name=${namespace}` });
    expect(items.map(({ data }) => data)).toEqual([{ a: 'é', b: '2', c: '3', d: '4' }]);
    await core.deleteNamespacedConfigMap(map);
    const error = await failure(core.readNamespacedConfigMap(map));
    expect(error).toBeInstanceOf(ApiException);
    expect([error.code, JSON.parse(error.body).reason]).toEqual([404, 'NotFound']);

    // A pod that is on no node has an empty log, which is no JSON.
    const spec = { serviceAccountName: namespace, containers: [{ name: 'main', image: 'none' }] };
    await core.createNamespacedPod({ ...map, body: { metadata: map, spec } });
    expect(await core.readNamespacedPodLog(map)).toBe('');
    expect(relay.connections).toBeLessThanOrEqual(2);
  });

  test('a missing Secret is no such cluster, and is not remembered', async (context) => {
    const { connections, cluster, namespace, token, publish } = await setUp(context, { refreshIntervalMs: 0 });
    const withdraw = () => sandbox.hub.delete('Secret', `${namespace}/shop-kubeconfig`);
    await withdraw();
    const error = await failure(connections.get(cluster));
    expect(error).toBeInstanceOf(ClusterNotFoundError);
    expect(error.cluster).toEqual(cluster);

    await publish(token);
    const connection = await connections.get(cluster);
    await withdraw();
    await expect(connection.request(VERSION)).rejects.toThrow(ClusterNotFoundError);
    await expect(connections.get(cluster)).rejects.toThrow(ClusterNotFoundError);
    await publish(token);
    expect(await connections.get(cluster)).toBe(connection);
  });

  test('names that are no names find no cluster', async (context) => {
    const { connections, cluster, namespace } = await setUp(context);
    await connections.get(cluster);
    for (const wrong of [
      { namespace: '', name: `${namespace}/shop` },
      { namespace, name: 'shop?x=' },
      { namespace: '..', name: 'shop' },
    ]) {
      await expect(connections.get(wrong)).rejects.toThrow(ClusterNotFoundError);
    }
  });

  test("a hub that is down is not 'no such cluster', and takes no working kubeconfig away", async (context) => {
    const { connections, cluster, hubRelay, errors } = await setUp(context, { refreshIntervalMs: 0 });
    await hubRelay.set('refuse');
    expect(await failure(connections.get(cluster))).toBeInstanceOf(ClusterConnectionError);
    await hubRelay.set('pass');
    const connection = await connections.get(cluster);
    await hubRelay.set('refuse');
    expect(await connection.request(VERSION)).toMatchObject({ major: '1' });
    expect(errors).toMatchObject([{ cluster, cause: { reason: 'ConnectionFailed' } }]);
  });

  test('reads the kubeconfig by the allow-list, however it was saved', async (context) => {
    const { connections, cluster, namespace, token, relay, store } = await setUp(context);
    const text = renderKubeconfig(relay, { token });
    await store(text.replace(`token: ${token}`, 'exec: {command: anything}'));
    const { message } = await failure(connections.get(cluster));
    expect(message).toContain(`Secret ${namespace}/shop-kubeconfig: exec is refused`);
    await store(`\uFEFF${JSON.stringify(parse(text), null, '\t').replaceAll('\n', '\r\n')}`, 'kubeconfig');
    expect(await (await connections.get(cluster)).request(VERSION)).toMatchObject({ major: '1' });
  });

  test('a refusal is an ApiError, and a cluster that hangs meets the deadline', async (context) => {
    const { connections, cluster, relay } = await setUp(context);
    const connection = await connections.get(cluster);
    const refusal = await failure(connection.request({ path: '/api/v1/nodes/absent' }));
    expect(refusal).toBeInstanceOf(ApiError);
    expect(refusal).toMatchObject({ status: 404, message: 'nodes "absent" not found' });
    await relay.set('hang');
    const error = await failure(connection.request({ ...VERSION, timeoutMs: 100 }));
    expect(error).toMatchObject({ cluster, cause: { reason: 'Timeout' } });
  });

  test('remove and close end calls, subscriptions and sockets', async (context) => {
    const { connections, cluster, relay, hubRelay, errors, follow, setNode } = await setUp(context);
    await setNode('a', '1');
    const first = await connections.get(cluster);
    const old = follow(first);
    await eventually(() => old.seen.length === 1);
    connections.remove(cluster);
    await eventually(() => relay.open === 0);
    await expect(first.request(VERSION)).rejects.toThrow('the connection is closed');
    await expect(first.nodes.get('any')).rejects.toThrow(ClusterConnectionError);

    const second = await connections.get(cluster);
    const fresh = follow(second);
    await setNode('a', '2');
    await eventually(() => fresh.seen.at(-1)?.endsWith('> 2') === true);
    expect(old.seen).toEqual(['a: - > 1']);

    await relay.set('hang');
    const underWay = failure(second.request(VERSION));
    connections.close();
    expect(await underWay).toBeInstanceOf(ClusterConnectionError);
    await expect(connections.get(cluster)).rejects.toThrow('closed');
    await relay.set('pass');
    await eventually(() => expect([relay.open, hubRelay.open]).toEqual([0, 0]));
    expect(errors).toEqual([]);
  });

  test('a connection shows only what is documented, and takes replies that are no JSON', async (context) => {
    const { connections, cluster } = await setUp(context);
    const connection = await connections.get(cluster);
    for (const server of [connection, connections.hub])
      expect(await server.request({ path: '/livez/ping' })).toBe('ok');
    expect(['source', 'client', 'close'].filter((member) => member in connection)).toEqual([]);
    expect('restart' in connection.nodes).toBe(false);
  });

  test('gives access to the hub', async (context) => {
    const { connections, namespace } = await setUp(context);
    const expected = { metadata: { name: namespace } };
    expect(await connections.hub.request({ path: `/api/v1/namespaces/${namespace}` })).toMatchObject(expected);
    const core = new CoreV1Api(await connections.hub.configuration());
    expect(await core.readNamespace({ name: namespace })).toMatchObject(expected);
  });

  test('the documented requests run from the installed package', async (context) => {
    const { namespace } = await setUp(context);
    const inspect = async (name: string) => {
      const program = (await examples).start('inspect.ts', [namespace, name], { KUBECONFIG: sandbox.hub.kubeconfig });
      expect([await program.exited, program.stderr]).toEqual([0, '']);
      return program.stdout;
    };
    expect(await inspect('shop')).toMatch(/gitVersion: 'v1\..*\nkube-system\n/s);
    expect(await inspect('other')).toBe('other is not registered\n');
  });

  test('the examples pass a strict type check, and importing the package loads no SDK', async () => {
    const project = await examples;
    const flags = ['--noEmit', '--strict', '--skipLibCheck', '--module', 'nodenext', '--types', 'node'];
    const tsc = [repoPath('node_modules/typescript/bin/tsc'), ...flags, ...project.files];
    expect(await run(process.execPath, tsc, { cwd: project.dir })).toMatchObject({ code: 0, stdout: '' });
    expect(project.files).toEqual(['label-nodes.ts', 'inspect.ts', 'control-plane.ts']);

    const script = `
      const packages = new Set();
      process.getBuiltinModule('module').registerHooks({
        load: (url, context, next) => (packages.add(/.*node_modules\\/([^/]+)/.exec(url)?.[1]), next(url, context)),
      });
      await import('mooring-operator');
      console.log([...packages].filter(Boolean).sort().join());`;
    const { stdout } = await run(process.execPath, ['--input-type=module', '-e', script], { cwd: project.dir });
    expect(stdout).toBe('mooring-operator,undici,yaml,zod\n');
  });
});

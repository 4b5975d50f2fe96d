import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test, type TestContext } from 'vitest';
import { eventually, type Operator, type Sandbox, startSandbox } from '../sandbox/index.ts';
import { renderKubeconfig } from '../sandbox/kubeconfig.ts';
import { Relay } from '../sandbox/relay.ts';
import { registerHub, whenReady } from '../support/own-cluster.ts';

const LOST = 'error: lost the Lease: stopping, so that another replica can lead\n';

let sandbox: Sandbox;
beforeAll(async () => {
  sandbox = await startSandbox();
  await sandbox.operatorKubeconfig();
});
afterAll(() => sandbox?.stop());

/** A namespace with one cluster, whose replicas keep their Leases there and have a user each, for the audit log. */
async function startFleet({ onTestFinished }: TestContext, labels = {}) {
  const { hub } = sandbox;
  const namespace = await sandbox.namespace();
  await registerHub(hub, namespace, 'shop', labels);
  const { roleRef } = await hub.get('ClusterRoleBinding', 'mooring');
  const { rules } = await hub.get('Role', 'mooring-system/mooring-lease');
  const rbac = { apiVersion: 'rbac.authorization.k8s.io/v1' };
  await hub.apply({ ...rbac, kind: 'Role', metadata: { namespace, name: 'lease' }, rules });

  async function start(name: string, { args = [], url = hub.url }: { args?: string[]; url?: string } = {}) {
    const user = `${namespace}-${name}`;
    const subjects = [{ kind: 'User', name: user }];
    await hub.apply([
      { ...rbac, kind: 'ClusterRoleBinding', metadata: { name: user }, roleRef, subjects },
      {
        ...rbac,
        kind: 'RoleBinding',
        metadata: { namespace, name },
        roleRef: { kind: 'Role', name: 'lease' },
        subjects,
      },
    ]);
    const kubeconfig = join(sandbox.dir, user);
    await writeFile(
      kubeconfig,
      renderKubeconfig({ url, ca: hub.ca }, await hub.authority.issueClient({ user }), namespace),
    );
    const flags = ['--leader-elect', '--watch-namespace', namespace, ...args];
    const operator = await sandbox.startOperator({ kubeconfig, args: flags });
    onTestFinished(() => operator.kill().then(() => {}));
    const writes = () => hub.writes({ user });
    const work = async () => (await writes()).filter(({ resource }) => resource !== 'leases');
    return Object.assign(operator, { writes, work });
  }

  async function startPair(url?: string) {
    const leader = await start('leader', { url });
    await whenReady(hub, `${namespace}/shop`);
    return { leader, standby: await start('standby') };
  }

  const outputKey = `${namespace}/shop-kubeconfig`;
  return {
    namespace,
    start,
    startPair,
    output: () => hub.get('Secret', outputKey),
    deleteOutput: () => hub.delete('Secret', outputKey),
    leases: () => hub.list('Lease', { namespace }),
  };
}

const logged = (operator: Operator, message: string) => operator.logs().lines.find(({ msg }) => msg === message);
const leads = (operator: Operator) => eventually(() => logged(operator, 'working') !== undefined);
const probes = async (operator: Operator) => (await operator.metrics()).value('mooring_probes_total') ?? 0;

/** By its third probe a replica has long since made any write that its start would cause. */
const settles = (operator: Operator) => eventually(async () => (await probes(operator)) >= 3);

describe.concurrent('leader election', () => {
  test.for([
    ['SIGTERM', 'frees the Lease'],
    ['SIGKILL', 'leaves the Lease to run out'],
  ] as const)('%s %s, and a ready, idle standby takes over without a write', async ([signal], context) => {
    const fleet = await startFleet(context);
    const { leader, standby } = await fleet.startPair();
    const isLeader = async () => (await standby.metrics()).value('mooring_leader');
    await settles(leader);
    expect([await standby.writes(), await probes(standby), await isLeader()]).toEqual([[], 0, 0]);
    const leases = await sandbox.hub.watch('Lease', { namespace: fleet.namespace });
    context.onTestFinished(() => leases.stop());

    leader.signal(signal);
    const isClean = signal === 'SIGTERM';
    expect(await leader.exited).toBe(isClean ? 0 : null);
    await settles(standby);
    expect([await standby.work(), await isLeader()]).toEqual([[], 1]);
    const [first, second] = [leader, standby].map((operator) => logged(operator, 'leading').identity);
    const holders = new Set([first, ...leases.events.map(({ object }) => object.spec.holderIdentity ?? '')]);
    expect([...holders]).toEqual(isClean ? [first, '', second] : [first, second]);

    await fleet.deleteOutput();
    await eventually(async () => expect(await fleet.output()).toBeDefined());
  });

  test('a leader frozen past its Lease writes nothing when it thaws, and exits', async (context) => {
    const fleet = await startFleet(context);
    const { leader, standby } = await fleet.startPair();
    leader.signal('SIGSTOP');
    // Work that waits for it in its sockets.
    await fleet.deleteOutput();
    await registerHub(sandbox.hub, fleet.namespace, 'new');
    await leads(standby);
    await whenReady(sandbox.hub, `${fleet.namespace}/new`);
    const before = await leader.writes();

    leader.signal('SIGCONT');
    expect([await leader.exited, leader.stderr]).toEqual([1, LOST]);
    expect(await leader.writes()).toEqual(before);
    await eventually(async () => expect(await fleet.output()).toBeDefined());
  });

  test('a leader cut off from the hub exits by itself, and the standby does its work', async (context) => {
    const fleet = await startFleet(context);
    const relay = await Relay.start(sandbox.hub.port);
    context.onTestFinished(() => relay.stop());
    const { leader, standby } = await fleet.startPair(`https://127.0.0.1:${relay.port}`);
    await relay.set('drop');
    await fleet.deleteOutput();
    expect([await leader.exited, leader.stderr]).toEqual([1, LOST]);
    const mend = expect.objectContaining({ verb: 'create', resource: 'secrets', code: 201 });
    await eventually(async () => expect(await standby.work()).toContainEqual(mend));
  });

  test('a busy leader that can do all but renew has stopped writing before the standby starts', async (context) => {
    const fleet = await startFleet(context);
    const { leader, standby } = await fleet.startPair();
    await sandbox.hub.delete('RoleBinding', `${fleet.namespace}/leader`);
    await eventually(() => fleet.deleteOutput().then(() => logged(standby, 'working') !== undefined), {
      interval: 500,
    });
    expect([await leader.exited, leader.stderr]).toEqual([1, LOST]);
    const failures = leader.logs().lines.filter(({ msg }) => msg === 'cannot use the Lease');
    expect(failures.map(({ error }) => error)).toContainEqual(
      expect.stringContaining("add that verb to the operator's RBAC"),
    );

    const writes = await leader.writes();
    // A new binding takes a moment to count, so an earlier refusal is not the one meant.
    const lastRenewal = writes.findLastIndex(({ resource, code }) => resource === 'leases' && code === 200);
    const refused = writes.slice(lastRenewal).find(({ code }) => code === 403);
    const last = (await leader.work()).at(-1);
    const [takeOver] = await standby.writes();
    expect(Number(last?.time)).toBeGreaterThan(Number(refused?.time));
    expect(Number(last?.time)).toBeLessThan(Number(takeOver?.time));
  });

  test('shards have a Lease each, and an object that moves between them keeps its Secret untouched', async (context) => {
    const { hub } = sandbox;
    const fleet = await startFleet(context, { shard: 'a' });
    const key = `${fleet.namespace}/shop`;
    const shard = (name: string) => fleet.start(name, { args: ['--selector', `shard=${name}`] });
    const [a, b] = await Promise.all([shard('a'), shard('b')]);
    await Promise.all([leads(a), leads(b), whenReady(hub, key)]);
    await settles(a);
    expect(await fleet.leases()).toHaveLength(2);
    const [output, workOfA] = [await fleet.output(), await a.work()];
    const holds = async (operator: Operator) => (await operator.metrics()).value('mooring_cluster_ready');
    expect([await holds(a), await holds(b), await probes(b)]).toEqual([1, undefined, 0]);

    await hub.patch('ExternalCluster', key, { metadata: { labels: { shard: 'b' } } });
    await eventually(async () => expect([await holds(a), await holds(b)]).toEqual([undefined, 1]));
    await eventually(async () => (await probes(b)) >= 1);
    const probesOfA = await probes(a);
    await settles(b);
    expect(await probes(a)).toBeLessThanOrEqual(probesOfA + 1);
    expect([await fleet.output(), await b.work()]).toEqual([output, []]);

    await hub.delete('ExternalCluster', key);
    await eventually(async () => expect(await hub.get('ExternalCluster', key)).toBeUndefined());
    expect([await fleet.output(), await a.work()]).toEqual([undefined, workOfA]);
  });
});

// Outputs across restarts of the operator. Each test runs its own, on its own namespace.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, describe, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { cloudNames } from '../sandbox/clouds/index.ts';
import { StandIn } from '../sandbox/clouds/stand-in.ts';
import { eventually, type Json, startSandbox } from '../sandbox/index.ts';
import { renderKubeconfig } from '../sandbox/kubeconfig.ts';
import { Relay } from '../sandbox/relay.ts';
import { backupOf, EVERY_FORMAT, PROFILE_CRD, renew, RENEW_AT, storedWrites } from '../support/outputs.ts';
import { register, type Registration } from '../support/registration.ts';

const sandbox = await startSandbox();
afterAll(() => sandbox.stop());
const { hub, clouds } = sandbox;
const backend = await StandIn.start({ clouds, tokens: { static: 'admin' } });
await Promise.all([hub.apply(PROFILE_CRD), sandbox.operatorKubeconfig()]);

const VIEW = { clusterRole: 'view' };
const gke = () => clouds.addCluster('gke', { backend });
const start = (namespace: string, ...args: string[]) =>
  sandbox.startOperator({ args: ['--watch-namespace', namespace, ...args] });
const accountOf = ({ namespace, name }: Registration, output: string) =>
  hub.get('ServiceAccount', `mooring-system/mooring.${namespace}.${name}.${output}`);

/** The hub is the cheapest real cluster to make ServiceAccounts in. */
async function hubAs(user: string): Promise<string> {
  return hub.kubeconfigFor(await hub.authority.issueClient({ user, groups: ['system:masters'] }));
}

describe.concurrent('outputs across restarts', () => {
  test('a new object is handled though the watches have gone silent, and edits after it', async ({ expect }) => {
    const [namespace, relay] = [await sandbox.namespace(), await Relay.start(hub.port)];
    const token = await hub.serviceAccountToken('mooring-system', 'mooring');
    const kubeconfig = join(sandbox.dir, 'relayed.kubeconfig');
    await writeFile(kubeconfig, renderKubeconfig({ url: `https://127.0.0.1:${relay.port}`, ca: hub.ca }, { token }));
    const operator = await sandbox.startOperator({ kubeconfig, args: ['--watch-namespace', namespace] });
    const source = renderKubeconfig(backend, { token: 'static' });
    await (await register(sandbox, source, { namespace, name: 'before' })).ready();

    await relay.set('drop');
    await relay.set('pass');
    const shop = await register(sandbox, source, { namespace });
    await shop.ready();
    expect(operator.logs().lines).toContainEqual(
      expect.objectContaining({ msg: 'watch failed', kind: 'ExternalCluster' }),
    );
    await shop.edit({ outputs: [{ name: 'later' }] });
    await shop.ready();
    expect(await shop.token('later')).toBe('static');
    await operator.stop();
    await relay.stop();
  });

  test('a status that a crash left behind the outputs does not bring the old CA back', async ({ expect }) => {
    const [namespace, cluster] = [await sandbox.namespace(), gke()];
    const first = await start(namespace);
    const shop = await register(sandbox, cluster, { namespace });
    await shop.ready();
    await first.kill();
    await hub.patch('ExternalCluster', shop.key, { status: { cloud: { caData: btoa(clouds.ca) } } }, 'status');
    const { data } = await shop.secret();

    cluster.fault({ status: 503 });
    const second = await start(namespace);
    await shop.until('ProviderSynced', 'False');
    expect((await shop.secret()).data).toEqual(data);
    await second.stop();
  });

  test('a CA that is out of date at the first probe is asked for again at once', async ({ expect }) => {
    const [namespace, cluster] = [await sandbox.namespace(), gke()];
    const operator = await start(namespace);
    cluster.ca = clouds.ca;
    await register(sandbox, cluster, { namespace, spec: { interval: '1h' } });
    await eventually(() => expect(cluster.calls({ kind: 'get' })).toHaveLength(2));
    await operator.stop();
  });

  test('we write only on change: a restart writes nothing, for any format or lasting error', async ({ expect }) => {
    const namespace = await sandbox.namespace();
    const run = () => start(namespace, '--allow-output', `${namespace}:nowhere`, '--allow-insecure-tls');
    const first = await run();
    const add = (name: string, source: Parameters<typeof register>[1], outputs?: object[]) =>
      register(sandbox, source, { namespace, name, spec: { interval: '5s', outputs } });

    const execs = ['Kubeconfig', 'ArgoCD'].map((format, index) => ({ name: `exec${index}`, format, exec: {} }));
    const accounts = EVERY_FORMAT.map(({ name, format }) => ({ name: `own-${name}`, format, serviceAccount: VIEW }));
    const admin = await hubAs(namespace);
    const unverified = parse(renderKubeconfig(backend, { token: 'static' }));
    unverified.clusters[0].cluster = { server: backend.url, 'insecure-skip-tls-verify': true };
    const healthy = await Promise.all([
      ...cloudNames.map((cloud) => add(cloud, clouds.addCluster(cloud, { backend }), [...EVERY_FORMAT, ...execs])),
      add('local', clouds.aks.addCluster({ backend, entra: false }), EVERY_FORMAT),
      add('unverified', stringify(unverified), EVERY_FORMAT),
      add('hub', admin, [...EVERY_FORMAT, ...accounts]),
    ]);
    const [gone, dismissed, revoked, silent] = [gke(), gke(), gke(), await StandIn.start()];
    gone.remove();
    dismissed.dismiss();
    revoked.identity.revokeKeys();
    silent.stop();
    const failing = {
      ResourceNotFound: add('gone', gone),
      Unauthorized: add('dismissed', dismissed),
      AuthenticationFailed: add('revoked', revoked),
      InvalidSecret: add('invalid', 'no kubeconfig'),
      ConnectionFailed: add('silent', renderKubeconfig(silent, { token: 'static' }), EVERY_FORMAT),
      RoleNotFound: add('role', admin, [{ name: 'a', serviceAccount: { clusterRole: 'none' } }]),
      SecretConflict: add('outputs', gke(), [
        { name: 'input' },
        { name: 'a', namespace: 'nowhere' },
        { name: 'b', namespace: 'default' },
        { name: 'c', labels: { bad: '-' } },
      ]),
    };
    for (const each of healthy) await each.surveyed();
    for (const [reason, each] of Object.entries(failing)) await (await each).notReady(reason);
    await first.stop();

    const writes = async () => [await storedWrites(hub, { namespace }), await storedWrites(hub, { user: namespace })];
    const before = await writes();
    expect(before.flat()).toContain('create clusterprofiles gke-clusterprofile');
    const pacer = gke();
    const second = await run();
    // Written last, so its two further polls give all the others time for a quiet round.
    await (await add('pacer', pacer, [])).ready();
    await eventually(() => pacer.identity.calls().filter(({ kind }) => kind !== 'login').length >= 3);
    expect((await writes()).map((list) => list.filter((write) => !write.includes(' pacer')))).toEqual(before);
    expect(second.logs().lines.filter(({ level }) => level === 'error')).toEqual([]);
    await second.stop();
  });

  test('ours survive backup and restore: under new UIDs they are taken back in place', async ({ expect }) => {
    const namespace = await sandbox.namespace();
    const first = await start(namespace);
    const outputs = [...EVERY_FORMAT, { name: 'own', serviceAccount: VIEW }];
    const shop = await register(sandbox, await hubAs(namespace), { namespace, spec: { outputs } });
    await shop.ready();
    const account = await accountOf(shop, 'own');
    await first.stop();

    const restored: Json[] = [];
    await hub.patch('ExternalCluster', shop.key, { metadata: { finalizers: null } });
    for (const kind of ['ExternalCluster', 'Secret', 'ClusterProfile']) {
      for (const { metadata } of await hub.list(kind, { namespace })) {
        const backup = backupOf(await hub.get(kind, `${namespace}/${metadata.name}`));
        await hub.delete(kind, `${namespace}/${metadata.name}`);
        restored.push(await hub.apply(backup));
      }
    }
    const second = await start(namespace);
    const { uid } = (await shop.ready()).metadata;
    const ours = restored.filter(({ metadata }) => metadata.ownerReferences);
    expect(ours).toHaveLength(outputs.length + 1);
    for (const { kind, metadata } of ours) {
      const now = await hub.get(kind, `${namespace}/${metadata.name}`);
      expect(now.metadata).toMatchObject({ uid: metadata.uid, ownerReferences: [{ uid }] });
    }
    expect(await accountOf(shop, 'own')).toEqual(account);

    await shop.delete();
    expect(await hub.list('Secret', { namespace })).toMatchObject([{ metadata: { name: 'shop-input' } }]);
    expect(await accountOf(shop, 'own')).toBeUndefined();
    await second.stop();
  });

  test('a withdrawn grant stops renewal with NotPermitted, and withdraws nothing', async ({ expect }) => {
    const [namespace, target] = [await sandbox.namespace(), await sandbox.namespace()];
    const elsewhere = await sandbox.namespace();
    const first = await start(namespace, '--allow-output', `${namespace}:${target}`);
    const outputs = [{ name: 'far', namespace: target, secretName: 'far' }, { name: 'near' }];
    const shop = await register(sandbox, gke(), { namespace, spec: { outputs } });
    await shop.ready();
    await renew(hub, `${target}/far`);
    await first.stop();

    const before = await hub.get('Secret', `${target}/far`);
    const second = await start(namespace, '--allow-output', `${elsewhere}:${target}`);
    await shop.until('OutputsReady', 'False', 'NotPermitted');
    await renew(hub, `${shop.key}-near`);
    expect(await hub.get('Secret', `${target}/far`)).toEqual(before);
    await shop.delete();
    expect(await hub.get('Secret', `${target}/far`)).toBeUndefined();
    await second.stop();
  });

  test('what was removed, deleted or asked for while the operator was down is seen to', async ({ expect }) => {
    const namespace = await sandbox.namespace();
    const first = await start(namespace);
    const [admin, cluster] = [await hubAs(namespace), gke()];
    const spec = { outputs: [{ name: 'own', serviceAccount: VIEW }] };
    const edited = await register(sandbox, admin, { namespace, name: 'edited', spec });
    const deleted = await register(sandbox, admin, { namespace, name: 'deleted', spec });
    const keyless = await register(sandbox, admin, { namespace, name: 'keyless', spec });
    const cloudless = await register(sandbox, cluster, { namespace, name: 'cloudless' });
    const due = await register(sandbox, gke(), { namespace, name: 'due' });
    for (const each of [edited, deleted, keyless, cloudless, due]) await each.ready();
    await first.stop();

    const token = await due.token();
    await hub.patch('Secret', `${due.key}-kubeconfig`, { metadata: { annotations: { [RENEW_AT]: '2000-01-01' } } });
    await edited.edit({ outputs: [] });
    cluster.identity.fault('hang');
    for (const { key } of [keyless, cloudless]) await hub.delete('Secret', `${key}-input`);
    for (const { key } of [deleted, keyless, cloudless]) await hub.delete('ExternalCluster', key);
    const second = await start(namespace);

    for (const each of [deleted, keyless, cloudless]) await each.delete();
    await eventually(async () => (await due.token()) !== token);
    await eventually(async () =>
      expect((await hub.list('Secret', { namespace })).map(({ metadata }) => metadata.name)).toEqual([
        'deleted-input',
        'due-input',
        'due-kubeconfig',
        'edited-input',
      ]),
    );
    expect([...(await edited.events()), ...(await deleted.events())]).not.toContain('Warning CleanupSkipped');
    expect([await accountOf(edited, 'own'), await accountOf(deleted, 'own')]).toEqual([undefined, undefined]);
    expect(await keyless.events()).toContain('Warning CleanupSkipped');
    await second.stop();
  });
});

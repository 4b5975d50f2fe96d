import { test } from 'vitest';
import { eventually, startSandbox } from '../sandbox/index.ts';
import { discover } from '../support/discovery.ts';
import { conditionOf, Registration } from '../support/registration.ts';
import { Rig } from '../support/rig.ts';

const sandbox = await startSandbox();
const rig = await Rig.on(sandbox);
const [backend, operator] = await Promise.all([rig.standIn(), rig.startOperator()]);

test.concurrent('one discovery registers the clusters of an AWS organization, although an account denies it', async ({
  expect,
}) => {
  const { eks, calls } = sandbox.clouds;
  const admin = eks.addIdentity({ via: eks.addIdentity() });
  const organization = eks.addOrganization(admin);
  const prod = organization.addUnit();
  const add = (name: string, region: string, parent: string) =>
    eks.addCluster({ backend, name, region, identity: organization.addAccount({ parent }) });
  const shop = add('shop', 'eu-west-1', prod);
  const edge = add('edge', 'ap-east-1', organization.addUnit(prod));
  const locked = add('locked', 'us-east-1', prod);
  add('outside', 'eu-west-1', organization.rootId);
  organization.addAccount({ parent: prod, state: 'SUSPENDED' });
  locked.identity.trusted.clear();

  const spec = { eks: { ...organization.scope([prod]), allRegions: true }, interval: '1h', template: {} };
  const discovery = await discover(sandbox, shop, { spec });
  await eventually(async () => {
    expect(await discovery.until('PartiallyListed')).toMatchObject({
      accounts: { total: 4, listed: 2, skipped: 1 },
      failures: [{ account: locked.account, message: expect.stringContaining('may not assume') }],
    });
    const children = Object.values(await discovery.children());
    expect(children.map((child) => conditionOf(child, 'Ready')?.status)).toEqual(['True', 'True']);
  });
  for (const cluster of [shop, edge]) {
    const logins = calls.count({ kind: 'login', target: cluster.identity.principal });
    expect({ logins, describes: cluster.calls().length }).toEqual({ logins: 1, describes: 1 });
  }

  locked.identity.trusted.add(admin);
  await discovery.until('Listed', '3 registered');
  expect(await discovery.names()).toEqual(['edge', 'locked', 'shop']);
  expect(calls.count({ kind: 'login', target: admin.principal })).toBe(1);
});

test.concurrent('one discovery registers a Google organization, in which projects fail alone', async ({ expect }) => {
  const { gke } = sandbox.clouds;
  const identity = Object.assign(gke.addIdentity(), { pageSize: 2 });
  const add = (name: string) => gke.addCluster({ backend, identity, name, account: `acme-${name}` });
  const [shop, search] = [add('shop'), add('search'), add('sandbox'), add('old')];
  const organization = gke.addOrganization().allow(identity);
  organization.addProjects('acme-shop', 'acme-sandbox', 'acme-no-gke', 'acme-denied');
  organization.projects.set('acme-old', 'DELETE_REQUESTED');
  organization.addFolder().addFolder().addProjects('acme-search');
  identity.allow('acme-no-gke');
  gke.disableApi('acme-no-gke');

  const projects = { parents: [organization.name], exclude: ['acme-sandbox'] };
  const acme = await discover(sandbox, shop, { spec: { gke: { projects }, prune: 'Gone', template: {} } });
  await eventually(async () =>
    expect((await acme.get()).status?.accounts).toEqual({ total: 5, listed: 2, skipped: 2 }),
  );
  expect((await acme.until('PartiallyListed')).failures).toEqual([
    {
      account: 'acme-denied',
      reason: 'AuthorizationFailed',
      message: expect.stringContaining('container.clusters.list'),
    },
  ]);
  await eventually(async () => expect(await acme.names()).toEqual(['search', 'shop']));
  for (const [name, { metadata }] of Object.entries(await acme.children())) {
    expect(metadata.labels['mooring.dev/account']).toBe(`acme-${name}`);
    await new Registration(sandbox.hub, acme.namespace, metadata.name).ready();
  }

  search.remove();
  await acme.listNow();
  await eventually(async () => expect(await acme.names()).toEqual(['shop']));
  expect(identity.calls({ kind: 'login' })).toHaveLength(1);
  expect(operator.blockedHosts()).toEqual([]);
});

test.concurrent('one discovery registers the clusters of a management group, although one subscription denies', async ({
  expect,
}) => {
  const { aks } = sandbox.clouds;
  const identity = Object.assign(aks.addIdentity(), { pageSize: 2 });
  const prod = aks.organization.addGroup(identity, 'prod');
  const eu = aks.organization.addGroup(identity, 'eu', prod);
  const add = (name: string, parent = prod) => {
    const subscription = aks.organization.addSubscription(identity, parent);
    return { subscription, cluster: aks.addCluster({ backend, identity, name, account: subscription.id }) };
  };
  const [shop, bank, denied, disabled, excluded] = [add('shop'), add('bank', eu), add('c', eu), add('d'), add('e')];
  add('outside', aks.organization.addGroup(identity, 'dev'));
  disabled.subscription.state = 'Disabled';
  const allow = identity.fault({ status: 403 }, { account: denied.subscription.id });

  const subscriptions = { parents: ['prod'], exclude: [excluded.subscription.id.toUpperCase()] };
  const discovery = await discover(sandbox, shop.cluster, { spec: { aks: { subscriptions }, template: {} } });
  await eventually(async () =>
    expect(await discovery.until('PartiallyListed')).toMatchObject({
      discovered: 2,
      accounts: { total: 4, listed: 2, skipped: 1 },
      failures: [{ account: denied.subscription.id, reason: 'AuthorizationFailed' }],
    }),
  );
  const { metadata } = (await discovery.children()).bank;
  expect(metadata.labels['mooring.dev/account']).toBe(bank.subscription.id);
  await new Registration(sandbox.hub, discovery.namespace, metadata.name).ready();

  allow();
  await discovery.listNow();
  await discovery.until('Listed');
  await eventually(async () => expect(await discovery.names()).toEqual(['bank', 'c', 'shop']));
  // One token is for Resource Manager, and one for the clusters.
  expect(identity.calls({ kind: 'login' })).toHaveLength(2);
  expect(operator.blockedHosts()).toEqual([]);
});

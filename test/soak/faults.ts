import { setTimeout as sleep } from 'node:timers/promises';
import type { Fault, Identity } from '../sandbox/clouds/index.ts';
import { StandIn } from '../sandbox/clouds/stand-in.ts';
import { eventually, type Operator } from '../sandbox/index.ts';
import type { Dice } from './dice.ts';
import { insist, type Member, tokensOf } from './fleet.ts';
import type { Write } from './gate.ts';
import { checkDeletion } from './invariants.ts';
import { type Effects, OPERATOR } from './ledger.ts';
import type { Run } from './run.ts';

/** Resolves once the fault has met the operator and has ended, and throws if it never does. */
type Strike = (run: Run, dice: Dice) => Promise<unknown>;

const PATIENCE = { timeout: 120_000, interval: 250 };
/** The operator's deadline for a call to a cloud, and so how long one that hangs outlives its cause. */
const CALL_DEADLINE_MS = 10_000;
/** The end of a round is left for the faults that are under way. */
const LAST_START = 0.7;

function inflict<T>(run: Run, kind: string, target: string, effects: Effects, work: () => Promise<T>): Promise<T> {
  run.report.log(`${kind}: ${target}`);
  return run.ledger.during(kind, effects, work);
}

async function leaderWithStandby({ replicas }: Run): Promise<Operator> {
  const leader = await replicas.leader();
  await replicas.standby(leader);
  return leader;
}

/** Has the leader make one object and remove another, and kills it as one of its next writes goes out. */
const killLeader: Strike = async (run, dice) => {
  const { replicas, hubGate, workloadGate, report } = run;
  const leader = await leaderWithStandby(run);
  let writesLeft = dice.between(1, 10);
  let takeover: Promise<unknown> | undefined;
  const count = ({ method, path }: Write) => {
    if (--writesLeft !== 0) return;
    const resource = /\/(status|token)$/.exec(path)?.[1] ?? path.split('/').at(method === 'POST' ? -1 : -2);
    report.killedAt.push(`${method} ${resource}`);
    takeover = inflict(run, 'kill the leader', `at ${method} ${path}`, { holdsUp: OPERATOR }, async () => {
      await replicas.kill(leader);
      await replicas.leader();
    });
  };
  for (const gate of [hubGate, workloadGate]) gate.listeners.add(count);
  run.alongside(deleteObject(run, dice.fork()));
  run.alongside(createObject(run, dice.fork(), true));
  await eventually(() => takeover !== undefined, PATIENCE);
  for (const gate of [hubGate, workloadGate]) gate.listeners.delete(count);
  await takeover;
};

const freezeLeader: Strike = async (run) => {
  const leader = await leaderWithStandby(run);
  await inflict(run, 'freeze the leader', `process ${leader.pid}`, { holdsUp: OPERATOR }, async () => {
    leader.signal('SIGSTOP');
    await eventually(async () => (await run.replicas.leader()) !== leader, PATIENCE);
    leader.signal('SIGCONT');
  });
  await eventually(() => !leader.running);
};

const restartHub: Strike = async (run, dice) => {
  const { hub } = run.sandbox;
  await leaderWithStandby(run);
  await inflict(run, 'restart the hub', hub.url, { holdsUp: OPERATOR }, async () => {
    await hub.stop();
    await sleep(dice.between(0, 4000));
    await hub.start();
    await run.replicas.leader();
  });
};

const expireWatches: Strike = async (run) => {
  const { hubGate } = run;
  await eventually(() => hubGate.openWatches > 0, PATIENCE);
  await inflict(run, 'expire watches', `${hubGate.openWatches}`, {}, async () => hubGate.expireWatches());
};

/** It excuses no expiry: a renewal needs no watch. */
const silenceWatches: Strike = async (run) => {
  const { hubGate } = run;
  await eventually(() => hubGate.openWatches > 0, PATIENCE);
  await inflict(run, 'silently drop watches', `${hubGate.openWatches}`, { delays: OPERATOR }, async () => {
    const waiting = hubGate.silenceWatches();
    await eventually(() => waiting() === 0, { timeout: 90_000 });
  });
};

const CLOUD_FAULTS: Record<string, (dice: Dice) => Fault> = {
  throttles: (dice) => ({ status: 429, retryAfterSeconds: dice.between(1, 8) }),
  fails: (dice) => dice.pick([{ status: 500 }, { status: 503 }, 'reset']),
  hangs: () => 'hang',
  'hangs mid-reply': () => 'hang-mid-reply',
  'sends rubbish': (dice) => dice.pick(['rubbish', 'html']),
  'sends an endless reply': () => 'endless',
};

async function spoilCloud(run: Run, dice: Dice, kind: string, fault: Fault, identity: Identity): Promise<void> {
  const since = Date.now();
  const lastSpoilt = () => identity.calls().findLast(({ faulted, at }) => faulted && at >= since)?.at ?? false;
  await inflict(run, `a cloud ${kind}`, identity.principal, { holdsUp: identity.principal }, async () => {
    const undo = identity.fault(fault);
    await sleep(dice.between(5000, 25_000));
    await eventually(lastSpoilt, PATIENCE).finally(undo);
    await sleep(Math.max(Number(lastSpoilt()) + afterEffectMs(fault) - Date.now(), 0));
  });
}

function afterEffectMs(fault: Fault): number {
  if (typeof fault === 'string') return fault.startsWith('hang') ? CALL_DEADLINE_MS : 0;
  return 'status' in fault ? (fault.retryAfterSeconds ?? 0) * 1000 : 0;
}

/** As after a leak: the old key goes, and every token with it. A keyless identity has only the tokens. */
function rotateKey(run: Run, dice: Dice, isKeyless: boolean): Promise<void> {
  const identity = dice.pick(
    run.fleet.identities.filter(({ serviceAccount }) => Boolean(serviceAccount) === isKeyless),
  );
  const { principal } = identity;
  const kind = isKeyless ? "revoke a keyless identity's tokens" : 'rotate a key';
  return inflict(run, kind, principal, { kills: tokensOf(identity), delays: principal }, async () => {
    if (!isKeyless) identity.rotateKey();
    await run.fleet.publishIdentity(identity);
    identity.revokeKeys({ keepNewest: true });
    await identity.revokeTokens();
  });
}

const rotateKubeconfig: Strike = (run, dice) => {
  const member = dice.pick(standIns(run).filter(({ identity }) => !identity));
  const effects = { kills: member.label };
  return inflict(run, "rotate a kubeconfig's token", member.key, effects, () => run.fleet.publishKubeconfig(member));
};

const rotateCa: Strike = (run, dice) => {
  const member = dice.pick(standIns(run));
  return inflict(run, 'rotate a CA', member.key, { kills: member.label }, async () => {
    if (member.backend instanceof StandIn) await member.backend.changeCa();
    if (!member.identity) await run.fleet.publishKubeconfig(member);
  });
};

function standIns({ fleet }: Run): Member[] {
  return fleet.present.filter(({ hasAccounts }) => !hasAccounts);
}

/** Picks outputs until one has a Secret. */
function touchOutput(kind: string, isFatal: boolean, change: (run: Run, key: string, dice: Dice) => Promise<unknown>) {
  const strike: Strike = async (run, dice) => {
    const key = await insist(async () => {
      const picked = dice.pick(dice.pick(run.fleet.present).outputs).key;
      return (await run.sandbox.hub.get('Secret', picked)) ? picked : Promise.reject(new Error(`No ${picked}.`));
    });
    const whileThere = async () => (await run.sandbox.hub.get('Secret', key)) && change(run, key, dice);
    await inflict(run, kind, key, isFatal ? { kills: key } : {}, () => insist(whileThere));
  };
  return strike;
}

const deleteOutput = touchOutput('delete an output', true, ({ sandbox }, key) => sandbox.hub.delete('Secret', key));

const editOutput = touchOutput('edit an output', true, async ({ sandbox: { hub } }, key, dice) => {
  const { data, metadata } = await hub.get('Secret', key);
  const all = (map: object, value: unknown) => Object.fromEntries(Object.keys(map).map((name) => [name, value]));
  const edits = [{ data: all(data, btoa('edited')) }, { metadata: { labels: all(metadata.labels ?? {}, null) } }];
  await hub.patch('Secret', key, dice.pick(edits));
});

const askRenewal = touchOutput('move renew-at back', false, ({ sandbox }, key) =>
  sandbox.hub.patch('Secret', key, { metadata: { annotations: { 'mooring.dev/renew-at': '2020-01-01T00:00:00Z' } } }),
);

const editObject: Strike = (run, dice) => {
  const { key } = dice.pick(run.fleet.present.filter(({ label }) => label.startsWith('resident')));
  const spec = { inheritLabels: [`team-${dice.between(0, 2 ** 30)}`] };
  return inflict(run, 'edit an object', key, {}, () =>
    insist(() => run.sandbox.hub.patch('ExternalCluster', key, { spec })),
  );
};

/** Until its outputs are first written they count as killed, and so must be there within the time to heal. */
function createObject(run: Run, dice: Dice, hasAccounts = dice.between(0, 1) === 0): Promise<unknown> {
  const visitor = run.fleet.visitor(dice, hasAccounts);
  return inflict(run, 'create an object', visitor.label, { kills: visitor.label }, () => run.fleet.admit(visitor));
}

const deleteObject: Strike = async (run, dice) => {
  const visitors = () => run.fleet.present.filter(({ label }) => !label.startsWith('resident'));
  await eventually(() => visitors().length > 0, PATIENCE);
  const member = dice.pick(visitors());
  await inflict(run, 'delete an object', member.key, {}, () => run.fleet.dismiss(member));
  await checkDeletion(run, member);
};

const times = (count: number, ...strikes: Strike[]) => Array.from({ length: count }, () => strikes).flat();

/**
 * Inflicts every kind of fault, in an order and at times that the dice choose. Those that end a leader take turns, as
 * each needs the standby that the last has used up. All others overlap freely.
 */
export async function storm(run: Run, dice: Dice, ms: number, kills: number): Promise<void> {
  const identities = dice.shuffle(run.fleet.identities);
  const strikes: Strike[] = [
    ...Object.entries(CLOUD_FAULTS).map(([kind, faultOf], index): Strike => {
      const identity = identities[index] ?? dice.pick(identities);
      return (_, own) => spoilCloud(run, own, kind, faultOf(own), identity);
    }),
    silenceWatches,
    rotateKubeconfig,
    ...[false, true].map(
      (isKeyless): Strike =>
        (_, own) =>
          rotateKey(run, own, isKeyless),
    ),
    ...times(2, expireWatches),
    ...times(3, rotateCa, deleteOutput, editOutput, askRenewal, editObject),
    ...times(5, createObject, deleteObject),
  ];
  for (const strike of strikes) {
    const own = dice.fork();
    run.alongside(sleep(own.between(0, Math.round(LAST_START * ms))).then(() => strike(run, own)));
  }

  const end = Date.now() + ms;
  const turns = kills > 0 ? dice.shuffle([freezeLeader, restartHub, ...times(kills, killLeader)]) : [];
  for (const strike of turns) {
    const own = dice.fork();
    await sleep(own.between(0, Math.round(ms / 15)));
    await strike(run, own);
  }
  await sleep(Math.max(end - Date.now(), 0));
}

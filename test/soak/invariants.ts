// All that must hold besides what the consumer sees.
import { setTimeout as sleep } from 'node:timers/promises';
import { type Json, type Operator, operatorUser } from '../sandbox/index.ts';
import { conditionOf } from '../support/registration.ts';
import { heapMiB, openDescriptors } from '../support/usage.ts';
import { insist, type Member, NAMESPACE } from './fleet.ts';
import { HEAL_WITHIN_MS, OPERATOR } from './ledger.ts';
import type { Run } from './run.ts';

const OURS = { labelSelector: 'app.kubernetes.io/managed-by=mooring' };
/** A shorter life is mostly warming up. */
const JUDGED_AFTER_MS = 120_000;
const MOST_GROWTH = { descriptors: 12, heap: 4 };

export interface Sample {
  operator: Operator;
  at: number;
  descriptors: number;
  heap: number;
}

/** Waits for a dismissed member to go, and looks for what it has left. Only an absent operator may delay that. */
export async function checkDeletion(run: Run, member: Member): Promise<void> {
  const { sandbox, ledger, report, fleet } = run;
  const since = Date.now();
  // A discovery must hear from the cloud that the cluster is gone.
  const scopes = member.isDiscovered && member.identity ? [OPERATOR, member.identity.principal] : [OPERATOR];
  for (;;) {
    const at = Date.now();
    const object = await insist(() => sandbox.hub.get('ExternalCluster', member.key));
    const tookMs = at - ledger.freeFrom(scopes, since);
    report.longestDeletionMs = Math.max(report.longestDeletionMs, tookMs);
    if (!object) break;
    if (tookMs > HEAL_WITHIN_MS) return report.violate('finalizer', `${member.key} is still there`);
    await sleep(500);
  }
  await excuseAccounts(run, member, since);
  await checkLeftovers(run, member);
  fleet.forget(member);
}

/** An account may stay if a fault kept the operator out of the cluster and an Event says so. We do as that asks. */
async function excuseAccounts({ sandbox, workload, ledger, report }: Run, member: Member, since: number) {
  const scope = member.identity?.principal;
  const faults = ledger.between(since - HEAL_WITHIN_MS, Date.now());
  if (!scope || !faults.some(({ holdsUp, delays }) => holdsUp === scope || delays === scope)) return;
  const fieldSelector = `involvedObject.name=${member.name},reason=CleanupSkipped`;
  const events = await insist(() => sandbox.hub.list('Event', { namespace: NAMESPACE, fieldSelector }));
  for (const { message, lastTimestamp } of events) {
    const account = /^ServiceAccount (mooring-system\/(\S+))/.exec(message);
    if (!account?.[1] || Date.parse(lastTimestamp) < since - 1000) continue;
    report.skippedCleanups++;
    report.log(message);
    await workload.delete('ServiceAccount', account[1]);
    await workload.delete('ClusterRoleBinding', `mooring:${account[2]}:view`);
  }
}

/** Whatever has our label must belong to a member, other than one that has just gone. */
export async function checkLeftovers({ sandbox, workload, fleet, report }: Run, gone?: Member): Promise<void> {
  const before = [...fleet.members];
  const found = {
    Secret: await insist(() => sandbox.hub.list('Secret', OURS)),
    ServiceAccount: await workload.list('ServiceAccount', OURS),
    ClusterRoleBinding: await workload.list('ClusterRoleBinding', OURS),
  };
  const owners = [...before, ...fleet.members].filter((member) => member !== gone);
  const isOwned = ({ namespace, name }: Json) =>
    owners.some(
      (owner) =>
        owner.outputs.some(({ key }) => key === `${namespace}/${name}`) ||
        name.includes(`.${NAMESPACE}.${owner.name}.`),
    );
  for (const [kind, objects] of Object.entries(found)) {
    for (const { metadata } of objects) if (!isOwned(metadata)) report.violate('leftover', `${kind} ${metadata.name}`);
  }
}

/** The members whose status is not yet what it is without faults. */
export async function unwell({ sandbox, fleet }: Run): Promise<string[]> {
  const objects = await insist(() => sandbox.hub.list('ExternalCluster'));
  return fleet.present.flatMap(({ name, hasConflict }) => {
    const object = objects.find(({ metadata }) => metadata.name === name);
    const reason = conditionOf(object, 'Ready')?.reason;
    const isCurrent = object?.status?.observedGeneration === object?.metadata.generation;
    return isCurrent && reason === (hasConflict ? 'SecretConflict' : 'Ready') ? [] : `${name}: ${reason}`;
  });
}

export async function checkForeignSecrets({ sandbox, fleet, report }: Run): Promise<void> {
  for (const { verb, namespace, name, code } of await sandbox.hub.writes({ user: operatorUser, resource: 'secrets' })) {
    if (code < 300 && fleet.foreign.has(`${namespace}/${name}`)) report.violate('foreign', `${verb} ${name}`);
  }
}

export function checkLeaks({ replicas, fleet, consumer, report, said, issued }: Run): void {
  const secrets = new Set([...issued, ...fleet.tokens, ...consumer.secrets]);
  const places = {
    'a log': replicas.all.map((operator) => operator.logs().text).join('\n'),
    'an Event': [...said.events].join('\n'),
    'a status': [...said.statuses].join('\n'),
    'a metric': [...said.metrics].join('\n'),
  };
  report.secretsSought = secrets.size;
  for (const [place, text] of Object.entries(places)) {
    if (text === '') report.violate('run', `never saw ${place}`);
    const count = [...secrets].filter((secret) => text.includes(secret)).length;
    if (count > 0) report.violate('leak', `${count} in ${place}`);
  }
}

export async function sample(operator: Operator): Promise<Sample> {
  return { operator, at: Date.now(), descriptors: openDescriptors(operator.pid), heap: await heapMiB(operator) };
}

/** Compares the last leader's low marks in the second and last thirds of its life. A leak raises those; a burst does not. */
export function checkUsage({ samples, report }: Run): void {
  const last = samples.filter(({ operator }) => operator === samples.at(-1)?.operator);
  const lifeMs = (last.at(-1)?.at ?? 0) - (last[0]?.at ?? 0);
  const thirds = [0, 1, 2].map((third) => last.filter((_, index) => Math.floor((3 * index) / last.length) === third));
  report.usage.push(`The last leader, over ${Math.round(lifeMs / 1000)} s, at its lowest in each third:`);
  for (const measure of ['descriptors', 'heap'] as const) {
    const lows = thirds.map((part) => Math.min(...part.map((each) => each[measure])));
    const peak = Math.max(...last.map((each) => each[measure]));
    const shown = (value: number) => (measure === 'heap' ? `${value.toFixed(1)} MiB` : value);
    const line = `${measure} ${lows.map(shown).join(', ')} (peak ${shown(peak)})`;
    report.usage.push(`  ${line}`);
    const [, middle = 0, end = 0] = lows;
    if (lifeMs < JUDGED_AFTER_MS) report.unjudged.add(measure);
    else if (end - middle > MOST_GROWTH[measure]) report.violate(measure, line);
  }
}

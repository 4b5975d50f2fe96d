import { isDeepStrictEqual } from 'node:util';
import type { ExternalCluster } from '../../api/external-cluster.ts';
import { ANNOTATION } from '../../api/names.ts';
import type { Output } from '../../api/output.ts';
import type { Secret } from '../../kube/core.ts';
import { TransportError } from '../../kube/errors.ts';
import { keyOf } from '../../kube/resource.ts';
import {
  addressIn,
  type Content,
  contentOf,
  hasExpired,
  type HeldCredential,
  renderContent,
} from '../../outputs/content.ts';
import { OutputError } from '../../outputs/errors.ts';
import { receiptOf } from '../../outputs/marks.ts';
import { isServedByInput, namespaceOf, type OutputPlan, planOutput } from '../../outputs/plan.ts';
import { removeProfile } from '../../outputs/remove.ts';
import { assertOurs } from '../../outputs/secrets.ts';
import { formatTime } from '../../runtime/clock.ts';
import type { Context } from '../context.ts';
import { isRejection, missingRight, wordsOf } from '../hub-errors.ts';
import { type AccountState, type ClusterRecord, publishedEndpoint } from './record.ts';
import type { Tracker } from './tracker.ts';

/** How one entry of `spec.outputs` stands after a reconcile. */
export interface OutputState {
  name: string;
  /** Where its Secret belongs, if that can be told. */
  at?: { namespace: string; name: string };
  exists: boolean;
  problem?: AccountState['problem'];
}

/** What one reconcile goes by, from start to end. */
export interface Pass {
  context: Context;
  cluster: ExternalCluster;
  tracker: Tracker;
  record: ClusterRecord;
  isSettled: boolean;
  now: number;
}

const WAITING = { reason: 'Pending', message: 'waiting for an address and a credential that works' } as const;
const SLOW = {
  reason: 'WriteFailed',
  message: 'the hub does not answer the write in time: check its admission webhooks',
} as const;

/** Writes each output that differs from what it should be. One that fails does not hold up the others. */
export async function writeOutputs(pass: Pass): Promise<OutputState[]> {
  const taken = new Map<string, string>();
  const results = await Promise.allSettled(pass.cluster.spec.outputs.map((output) => writeOutput(pass, output, taken)));
  return results.map((result) => {
    if (result.status === 'rejected') throw result.reason;
    return result.value;
  });
}

/** Throws an `OutputError` for an output that the object may not have. */
export function permittedPlan(
  { context, cluster, record }: Pick<Pass, 'context' | 'cluster' | 'record'>,
  output: Output,
): OutputPlan {
  const [from, to] = [cluster.metadata.namespace, namespaceOf(output, cluster)];
  if (context.mayOutput(from, to)) return planOutput(output, cluster, record.facts);
  const message = `namespace ${from} may not write to ${to}: start the operator with --allow-output ${from}:${to}`;
  throw new OutputError('NotPermitted', message);
}

async function writeOutput(pass: Pass, output: Output, taken: Map<string, string>): Promise<OutputState> {
  const state: OutputState = { name: output.name, exists: false };
  let isUsable = true;
  try {
    const plan = permittedPlan(pass, output);
    const rival = taken.get(keyOf(plan));
    if (rival)
      throw new OutputError('SecretConflict', `output ${rival} has Secret ${keyOf(plan)}: set another secretName`);
    taken.set(keyOf(plan), output.name);
    state.at = { namespace: plan.namespace, name: plan.name };
    if (isServedByInput(plan)) return { ...state, exists: true };

    const existing = await pass.context.outputSecrets.find(plan);
    if (existing) assertOurs(existing, plan);
    state.exists = existing !== undefined;
    isUsable = state.exists && !hasExpired(receiptOf(existing)?.credential, pass.now);
    const { content, problem } = chooseContent(pass, plan, existing);
    if (content) await writeSecret(pass, plan, existing, content);
    state.exists = content !== undefined;
    if (content?.format === 'ClusterProfile') await writeProfile(pass, plan);
    return { ...state, problem };
  } catch (error) {
    // A slow write is only tried again, until the consumer is left with nothing.
    if (!isUsable && error instanceof TransportError && error.reason === 'Timeout') return { ...state, problem: SLOW };
    return { ...state, problem: explain(error, namespaceOf(output, pass.cluster)) };
  }
}

/** Without a live credential, a Secret keeps what it has: an output is never withdrawn. */
function chooseContent(
  { cluster, record, now }: Pass,
  plan: OutputPlan,
  existing: Secret | undefined,
): { content?: Content; problem?: OutputState['problem'] } {
  const { name, exec, serviceAccount } = plan.spec;
  const endpoint = publishedEndpoint(cluster, record);
  const account = serviceAccount && record.accounts[name];
  const held = exec ? undefined : credentialFor(plan.spec, record);
  if (endpoint && (exec || (held && !hasExpired(held, now)))) {
    const content = renderContent(plan, endpoint, held);
    // The status is written last, so an output may be ahead of what was recalled from it.
    const mayBeAhead = record.isRecalled && existing && !isDeepStrictEqual(existing.data, content.data);
    const own = mayBeAhead && addressIn(cluster, existing);
    return { content: own ? renderContent(plan, { ...endpoint, ...own }, held) : content, problem: account?.problem };
  }

  const content = existing && contentOf(plan, existing);
  if (account?.problem && account.problem.reason !== 'Pending') return { content, problem: account.problem };
  const last = held ?? content?.credential;
  if (last?.expiresAt === undefined || !hasExpired(last, now)) return { content, problem: WAITING };
  const message = `its credential ran out at ${formatTime(last.expiresAt)}, and no new one can be had: see the other conditions`;
  return { content, problem: { reason: 'CredentialExpired', message } };
}

function credentialFor({ name, serviceAccount }: Output, record: ClusterRecord): HeldCredential | undefined {
  return serviceAccount ? record.accounts[name]?.token : record.published;
}

async function writeSecret(
  pass: Pass,
  plan: OutputPlan,
  existing: Secret | undefined,
  content: Content,
): Promise<void> {
  const { context, cluster, tracker } = pass;
  const before = receiptOf(existing);
  if (existing && isRenewalAsked(pass, existing, content)) {
    if (plan.spec.serviceAccount) tracker.accounts.force(plan.spec.name);
    else void tracker.renewal.force();
  }
  if (before?.format === 'ClusterProfile' && content.format !== 'ClusterProfile') {
    await removeProfile(context.hub, plan, keyOf(cluster.metadata), before.deletionPolicy);
  }
  const retiring = [...new Set([before?.account ?? [], before?.retiring ?? []].flat())].filter(
    (account) => account !== content.account && !wantsAccount(cluster, account) && !tracker.accounts.isRetired(account),
  );
  await context.outputSecrets.write(plan, existing, content, retiring);
}

export function wantsAccount({ spec }: ExternalCluster, output: string): boolean {
  return spec.outputs.some(({ name, serviceAccount }) => name === output && serviceAccount?.clusterRole);
}

/** Someone has moved `renew-at` into the past, on a Secret that holds our current credential. */
function isRenewalAsked({ now }: Pass, secret: Secret, { credential }: Content): boolean {
  const asked = secret.metadata.annotations?.[ANNOTATION.renewAt] ?? '';
  if (!credential?.renewable || credential.renewAt === undefined || asked === formatTime(credential.renewAt))
    return false;
  return receiptOf(secret)?.credential?.checksum === credential.checksum && Date.parse(asked) <= now;
}

async function writeProfile({ context, cluster, record, isSettled, now }: Pass, plan: OutputPlan): Promise<void> {
  const endpoint = publishedEndpoint(cluster, record);
  if (!endpoint || !isSettled) return;
  await context.outputProfiles.write(plan, { endpoint, version: record.version, healthy: record.reachable, now });
}

/** Rethrows what is no fault of this output's, for the whole reconcile to be tried again. */
function explain(error: unknown, namespace: string): OutputState['problem'] {
  if (error instanceof OutputError) return { reason: error.reason, message: error.message };
  if (!isRejection(error)) throw error;
  const right = missingRight(error);
  if (right) return { reason: 'NotPermitted', message: right };
  if (error.status !== 404) return { reason: 'WriteFailed', message: `the hub refused the write: ${wordsOf(error)}` };
  // Otherwise the Secret went while we were updating it.
  if (!error.message.startsWith('namespaces ')) throw error;
  return { reason: 'NamespaceNotFound', message: `the hub has no namespace ${namespace}: create it` };
}

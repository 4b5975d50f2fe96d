// Gives a mixed fleet ClusterAccess objects with `serviceAccount`, and revokes the tokens of one.
import { setTimeout as sleep } from 'node:timers/promises';
import type { AuditEntry } from '../sandbox/audit.ts';
import { cloudNames } from '../sandbox/clouds/index.ts';
import { eventually, type Sandbox, startSandbox } from '../sandbox/index.ts';
import { cpuSeconds, heapMiB, heapProbe, peakMemoryMiB } from '../support/usage.ts';
import { buildFleet, forEachConcurrently, registerCluster, watchReadiness } from './fleet.ts';
import type { Scenario } from './scenario.ts';
import { type StandIns, startStandIns } from './stand-ins.ts';
import { writeCounter } from './writes.ts';

type Options = Omit<Scenario, 'mix' | 'compare'>;
type Log = (line: string) => void;

const TEAMS = ['team-a', 'team-b', 'team-c', 'team-d', 'team-e'];
const LATE_TEAM = 'team-f';

/** Returns the results as a Markdown table. */
export async function runAccess(options: Options, log: Log): Promise<string> {
  const sandbox = await startSandbox({ fullHub: true });
  const standIns = await startStandIns(sandbox.clouds, options.size, 'withObjects');
  try {
    const rows = await measure(sandbox, standIns, options, log);
    const title = `${options.size.toLocaleString('en')} mixed`;
    return [['Measure', title], ['---', '---:'], ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
  } finally {
    standIns.stop();
    await sandbox.stop();
  }
}

async function measure(sandbox: Sandbox, standIns: StandIns, options: Options, log: Log): Promise<string[][]> {
  const { size, quietSeconds, dist, nodeArgs } = options;
  const { hub } = sandbox;
  const namespace = await sandbox.namespace('fleet');
  const fleet = await buildFleet(sandbox, namespace, cloudNames, standIns.backends);
  await forEachConcurrently(fleet, (member) => registerCluster(hub, namespace, member));
  const readiness = await watchReadiness(hub, namespace);
  const main = await sandbox.copyBuild(dist);
  const operator = await sandbox.startOperator({ main, nodeArgs: [...heapProbe, ...nodeArgs] });
  await readiness.when('True', fleet);
  readiness.stop();
  const countWrites = writeCounter(hub);
  await countWrites();

  /** Returns what the work took. A renewal of a default output is not counted as a write. */
  async function step(name: string, work: () => Promise<unknown>) {
    const before = { requests: await standIns.countRequests(), cpu: cpuSeconds(operator.pid), at: performance.now() };
    await work();
    const seconds = (performance.now() - before.at) / 1000;
    const cpu = cpuSeconds(operator.pid) - before.cpu;
    const requests = (await standIns.countRequests()).map((count, index) => count - (before.requests[index] ?? 0));
    const writes = (await countWrites()).other;
    log(`${name}: ${seconds.toFixed(1)} s, ${cpu.toFixed(1)} s of CPU; ${summarize(writes)}`);
    return { seconds, cpu, requests, writes: writes.length };
  }

  async function grant(name: string): Promise<void> {
    const spec = { clusterSelector: {}, output: { serviceAccount: { clusterRole: 'view' } } };
    await hub.apply({ apiVersion: 'mooring.dev/v1alpha1', kind: 'ClusterAccess', metadata: { namespace, name }, spec });
    const isReady = async () => (await hub.get('ClusterAccess', `${namespace}/${name}`)).status?.ready === size;
    await eventually(isReady, { timeout: 900_000, interval: 200 });
  }

  async function revoke(name: string): Promise<void> {
    const args = ['revoke', '--access', name, '--namespace', namespace, '--timeout', '15m'];
    const { code, stderr } = await sandbox.mooring(args, { main });
    if (code !== 0) throw new Error(`mooring revoke ended with code ${code}:\n${stderr.slice(-4000)}`);
  }

  const memory = async () => ({ peak: peakMemoryMiB(operator.pid), heap: await heapMiB(operator) });
  const imported = await memory();
  const five = await step('five at once', () => Promise.all(TEAMS.map(grant)));
  const quiet = await step('quiet', () => sleep(quietSeconds * 1000));
  const granted = await memory();
  const sixth = await step('a sixth', () => grant(LATE_TEAM));
  const revocation = await step('its revocation', () => revoke(LATE_TEAM));
  await operator.stop();

  const outputs = size * TEAMS.length;
  const kibAnOutput = (kind: 'heap' | 'peak') =>
    `${(((granted[kind] - imported[kind]) * 1024) / outputs).toFixed(1)} KiB`;
  return [
    ['Five ClusterAccess objects at once, to all Ready', `${five.seconds.toFixed(1)} s`],
    ['Hub writes an output', (five.writes / outputs).toFixed(2)],
    ['Heap in use an output', kibAnOutput('heap')],
    ['Growth of the peak memory an output', kibAnOutput('peak')],
    ['Peak memory with the five', `${granted.peak.toFixed(0)} MiB`],
    ['Quiet time observed', `${quietSeconds} s`],
    ['Requests to the busiest cluster in that time', String(Math.max(...quiet.requests))],
    ['Hub writes in that time', String(quiet.writes)],
    ['CPU in that time, of a core', `${((quiet.cpu / quiet.seconds) * 100).toFixed(1)}%`],
    ['A sixth ClusterAccess alone, to Ready', `${sixth.seconds.toFixed(1)} s`],
    ['Hub writes an output of the sixth', (sixth.writes / size).toFixed(2)],
    ['`mooring revoke --access` of the sixth', `${revocation.seconds.toFixed(1)} s`],
    ["The operator's hub writes a revoked output", (revocation.writes / size).toFixed(2)],
    ['Revoking the sixth, over making it', (revocation.seconds / sixth.seconds).toFixed(2)],
    ['Revoking the sixth, over making the five', (revocation.seconds / five.seconds).toFixed(2)],
    ['Errors logged', String(operator.logs().lines.filter(({ level }) => level === 'error').length)],
  ];
}

function summarize(writes: AuditEntry[]): string {
  const kinds = Map.groupBy(writes, ({ verb, resource, code }) => `${verb} ${resource} (${code})`);
  return Array.from(kinds, ([kind, { length }]) => `${length} ${kind}`).join(', ') || 'no writes';
}

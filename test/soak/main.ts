// npm run soak -- [--seed N] [--minutes M] [--dist FOLDER]
import '../sandbox/guard.mjs';
import { mkdir, writeFile } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { z } from 'zod';
import { eventually } from '../sandbox/index.ts';
import { repoPath } from '../sandbox/paths.ts';
import { Dice } from './dice.ts';
import { storm } from './faults.ts';
import { checkForeignSecrets, checkLeaks, checkLeftovers, checkUsage, sample, unwell } from './invariants.ts';
import { HEAL_WITHIN_MS } from './ledger.ts';
import { Report } from './report.ts';
import { prepareRun, type Run } from './run.ts';

const ROUND_MINUTES = 2;
/** The later rounds spare the leader, so that one process lives long enough to show a leak. */
const SHARE_WITH_KILLS = 0.6;

const flags = z.object({
  seed: z.coerce.number().int().default(1),
  minutes: z.coerce.number().min(ROUND_MINUTES).max(600).default(30),
  dist: z.string().default(repoPath('dist')),
});

/** Repeats `work` until the returned function is called, which waits for the last time to end. */
function every(ms: number, { report }: Run, work: () => Promise<void>): () => Promise<void> {
  const stop = new AbortController();
  const loop = async () => {
    while (!stop.signal.aborted) await Promise.all([work(), sleep(ms, undefined, stop).catch(() => {})]);
  };
  const ended = loop().catch((error) => report.violate('run', error?.stack ?? String(error)));
  return () => (stop.abort(), ended);
}

async function observe({ sandbox, replicas, issued, said, samples }: Run): Promise<void> {
  for (const secret of sandbox.clouds.issuedSecrets()) issued.add(secret);
  const leader = replicas.running.findLast(({ stdout }) => stdout.includes('"msg":"working"'));
  try {
    if (!leader) return;
    for (const line of (await leader.metrics()).text.split('\n')) said.metrics.add(line.replace(/ [-+.e\d]+$/, ''));
    samples.push(await sample(leader));
  } catch {
    // It was killed or frozen meanwhile.
  }
}

/** With no fault left to blame, everything must come right. */
async function settle(run: Run): Promise<void> {
  const { consumer, report, underWay } = run;
  while (underWay.size > 0) await Promise.all(underWay);
  const since = Date.now();
  let problems = await unwell(run);
  for (; problems.length > 0 && Date.now() < since + HEAL_WITHIN_MS; problems = await unwell(run)) await sleep(500);
  for (const problem of problems) report.violate('status', problem);
  // The consumer keeps the time for this.
  await eventually(() => consumer.isServedSince(since), { timeout: 3 * HEAL_WITHIN_MS });
  await checkLeftovers(run);
}

async function soak(run: Run, dice: Dice, minutes: number, dist: string): Promise<void> {
  const { fleet, replicas, consumer, report } = run;
  await replicas.start(dist);
  await fleet.populate(dice.fork());
  await eventually(async () => (await unwell(run)).join() === '', { timeout: 120_000, interval: 500 }).catch(
    async () => {
      throw new Error(`The fleet did not become ready: ${(await unwell(run)).join('; ')}`);
    },
  );

  const stops = [every(1000, run, () => consumer.useAll()), every(5000, run, () => observe(run))];
  try {
    const rounds = Math.floor(minutes / ROUND_MINUTES);
    for (let round = 1; round <= rounds; round++) {
      report.log(`round ${round} of ${rounds}`);
      const kills = round === 1 ? 1 : round <= SHARE_WITH_KILLS * rounds ? 3 : 0;
      await storm(run, dice.fork(), (minutes * 60_000) / rounds, kills);
      await settle(run);
    }
  } finally {
    await Promise.all(stops.map((stop) => stop()));
  }
}

const text = { type: 'string' } as const;
const { data, error } = flags.safeParse(parseArgs({ options: { seed: text, minutes: text, dist: text } }).values);
if (error) {
  console.error(z.prettifyError(error));
  process.exit(2);
}
const { seed, minutes, dist } = data;
const [dice, report] = [new Dice(String(seed)), new Report()];
const run = await prepareRun(dice.fork(), report);
await soak(run, dice, minutes, dist).catch((failure) => report.violate('run', failure?.stack ?? String(failure)));
await run.replicas.stop();
await checkForeignSecrets(run);
checkLeaks(run);
checkUsage(run);
console.log(report.text(`Seed ${seed}, ${minutes} minutes of faults`, run.ledger.faults));

if (report.violations.length > 0) {
  const file = repoPath(`.sandbox/soak-${seed}.log`);
  await mkdir(repoPath('.sandbox'), { recursive: true });
  await writeFile(file, run.replicas.all.map((operator) => operator.logs().text).join('\n'));
  console.log(`The operators' logs are in ${file}`);
}
await run.sandbox.stop();
// After an error, faults may still be waiting for their time.
process.exit(report.violations.length > 0 ? 1 : 0);

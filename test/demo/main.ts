// `npm run demo`: the built operator on the sandbox. With --once it goes on to delete everything, and ends.
import { once } from 'node:events';
import { parseArgs } from 'node:util';
import { messageOf } from '../../src/runtime/errors.ts';
import { type Operator, type Sandbox, startSandbox } from '../sandbox/index.ts';
import { installTools } from '../sandbox/tools.ts';
import { deleteAll, discoverAccount, invite, namespace, prepare, registerClusters, useSecret } from './story.ts';
import { heading, note, Terminal } from './terminal.ts';

const INTERRUPTED = 130;
const stop = new AbortController();
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => stop.abort());
const stopped = once(stop.signal, 'abort');

let sandbox: Sandbox | undefined;
let operator: Operator | undefined;
let isShown = false;

async function play(isOnce: boolean): Promise<void> {
  heading('Start a hub, a workload cluster, three clouds and the operator');
  note(
    'etcd, the two API servers and kubectl are real. GKE, EKS and AKS are emulated, and all of it stays on loopback.',
  );
  sandbox = await startSandbox();
  const [workload, started, terminal] = await Promise.all([
    sandbox.startWorkload('workload'),
    sandbox.startOperator({ args: ['--allow-output', `${namespace}:argocd`] }),
    Terminal.open(sandbox, namespace),
  ]);
  operator = started;

  const stage = { sandbox, workload, terminal };
  for (const step of [prepare, registerClusters, useSecret, discoverAccount]) {
    await step(stage);
  }
  if (isOnce) await deleteAll(stage);
  else invite(stage);
  isShown = true;
  if (!isOnce) throw new Error(`the operator ended with code ${await operator.exited}`);
}

try {
  const { values } = parseArgs({ options: { once: { type: 'boolean', default: false } } });
  // Ctrl-C reaches an installer too, and what it leaves is cleared before this returns.
  await installTools();
  await Promise.race([play(values.once), stopped]);
  process.exitCode = isShown ? 0 : INTERRUPTED;
} catch (error) {
  console.error(`\nThe demo failed: ${messageOf(error)}`);
  if (operator)
    console.error(`\nThe operator's last words:\n${operator.logs().text.split('\n').slice(-15).join('\n')}`);
  process.exitCode = 1;
}
await sandbox?.stop();
// A step may still be waiting. The sandbox's reaper clears whatever had not finished starting, and the folders.
process.exit();

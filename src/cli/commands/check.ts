import { clusterSteps } from '../check/cluster-steps.ts';
import { hubSteps } from '../check/hub-steps.ts';
import { failed, type Step } from '../check/steps.ts';
import { explain } from '../explain.ts';
import type { HubFlags } from '../flags.ts';
import { serialize } from '../format.ts';
import { getCluster, openHub } from '../fleet/hub.ts';
import { fail, paint, plain, print } from '../terminal.ts';

type Flags = HubFlags & { output?: 'json' | 'yaml'; fromOutput?: string };

const COLOURS = { ok: 'green', warning: 'yellow', failed: 'red' } as const;

export async function check(name: string | undefined, flags: Flags): Promise<void> {
  const format = flags.output;
  const steps: Step[] = [];
  for await (const step of allSteps(name, flags)) {
    steps.push(step);
    // Each as it ends, so that one sees which step hangs.
    if (!format) print([lineOf(step)]);
  }
  if (format) print([serialize(format, steps)]);
  const failure = steps.find(({ result }) => result === 'failed');
  if (failure) fail(`${failure.step}: ${failure.detail}`);
}

/** A failure between the steps is a step too, so that JSON and YAML are always printed. */
async function* allSteps(name: string | undefined, flags: Flags): AsyncGenerator<Step> {
  let step = 'Hub';
  try {
    const hub = await openHub(flags);
    if (!(yield* hubSteps(hub)) || name === undefined) return;
    step = 'Cluster';
    yield* clusterSteps(hub, await getCluster(hub, name), flags.fromOutput);
  } catch (error) {
    yield { step, ...failed(explain(error)) };
  }
}

function lineOf({ step, result, detail }: Step): string {
  return `${paint(COLOURS[result], result.padEnd(9))}${step.padEnd(10)}${plain(detail)}`;
}

import { explain } from '../explain.ts';

export interface Finding {
  result: 'ok' | 'warning' | 'failed';
  /** What was found. For trouble, also the mend. */
  detail: string;
}

export interface Step extends Finding {
  step: string;
}

export const ok = (detail: string): Finding => ({ result: 'ok', detail });
export const warning = (detail: string): Finding => ({ result: 'warning', detail });
export const failed = (detail: string): Finding => ({ result: 'failed', detail });

/** Runs one step. What it throws is its failure. */
export async function attempt(step: string, test: () => Promise<Finding> | Finding): Promise<Step> {
  try {
    return { step, ...(await test()) };
  } catch (error) {
    return { step, ...failed(explain(error)) };
  }
}

/** Runs steps of which each needs the one before, up to the first that fails. */
export async function* inOrder(tests: Record<string, () => Promise<Finding>>): AsyncGenerator<Step, boolean> {
  for (const [name, test] of Object.entries(tests)) {
    const step = await attempt(name, test);
    yield step;
    if (step.result === 'failed') return false;
  }
  return true;
}

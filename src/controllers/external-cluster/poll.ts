import { parseDuration } from '../../api/duration.ts';
import { type Description, ProviderError, type ProviderReason } from '../../api/provider.ts';
import type { Phase } from '../../api/status.ts';
import { backoffDelay } from '../../runtime/backoff.ts';
import type { Loop } from '../../runtime/loop.ts';
import type { ClusterRecord } from './record.ts';
import { loopOf, questionOf, type Tracked } from './tracked.ts';

const TRANSITIONS: ReadonlySet<Phase | undefined> = new Set([
  'Provisioning',
  'Reconciling',
  'Starting',
  'Stopping',
  'Deleting',
] as const);
const TRANSITION_INTERVAL_MS = 10_000;
const LONGEST_RETRY_MS = 60_000;
/** Nothing tells us when a consent or a right is given, and looking again costs the cloud nothing. */
const LONGEST_PERMISSION_RETRY_MS = 10_000;

/** The phase that a failure implies. The others, such as an outage, keep the last one. */
export const PHASE_AFTER: Partial<Record<ProviderReason, Phase>> = {
  SecretNotFound: 'Unknown',
  InvalidSecret: 'Unknown',
  NotPermitted: 'Unknown',
  AuthenticationFailed: 'Unknown',
  AuthorizationFailed: 'Unknown',
  ResourceNotFound: 'Error',
};

/** Asks the provider to describe the cluster, at each interval. */
export class Poll {
  readonly loop: Loop;
  readonly #tracked: Tracked;
  readonly #onAnswer: () => void;
  #failures = 0;
  #pastCaches = false;

  /** `onAnswer` hears of each description and each refusal, once it is in the record. */
  constructor(tracked: Tracked, onAnswer: () => void) {
    this.#tracked = tracked;
    this.#onAnswer = onAnswer;
    this.loop = loopOf(tracked, () => this.#step());
  }

  /** Asks at once, and about this very cluster. */
  askAfresh(): void {
    this.#pastCaches = true;
    this.loop.wake();
  }

  async #step(): Promise<number> {
    const tracked = this.#tracked;
    const maxAgeMs = this.#pastCaches ? 0 : this.#intervalMs() / 2;
    this.#pastCaches = false;
    let delay: number;
    try {
      const description = await tracked.provider.describe(questionOf(tracked), maxAgeMs);
      tracked.update(described(tracked.record, description));
      this.#failures = 0;
      delay = Math.max(this.#intervalMs() - (description.ageMs ?? 0), 1000);
    } catch (error) {
      if (!(error instanceof ProviderError)) throw error;
      const { reason, message, retryAfterMs } = error;
      tracked.update({ pollFailure: { reason, message }, phase: PHASE_AFTER[reason] ?? tracked.record.phase });
      const longest = reason === 'NotPermitted' ? LONGEST_PERMISSION_RETRY_MS : LONGEST_RETRY_MS;
      const retry = { firstMs: 1000, maxMs: Math.min(this.#intervalMs(), longest) };
      delay = Math.max(backoffDelay(retry, ++this.#failures), retryAfterMs);
    }
    this.#onAnswer();
    return delay;
  }

  #intervalMs(): number {
    const { cluster, provider, record } = this.#tracked;
    const usual = cluster.spec.interval ? parseDuration(cluster.spec.interval) : provider.defaultIntervalMs;
    return TRANSITIONS.has(record.phase) ? Math.min(usual, TRANSITION_INTERVAL_MS) : usual;
  }
}

function described({ facts, version }: ClusterRecord, description: Description): Partial<ClusterRecord> {
  const { id = facts.id, account, location, signIn, phase } = description;
  // An address is dropped only with the cluster that had it. One that is being made has none to use yet.
  const lastEndpoint = id === facts.id ? facts.endpoint : undefined;
  const endpoint = phase === 'Provisioning' ? undefined : (description.endpoint ?? lastEndpoint);
  return {
    facts: { id, endpoint, account, location, signIn },
    phase,
    phaseMessage: description.message,
    version: description.version ?? version,
    pollFailure: undefined,
  };
}

import { setMaxListeners } from 'node:events';
import type { ClusterDiscovery } from '../../api/cluster-discovery.ts';
import { cloudIdOf } from '../../api/coordinates.ts';
import { parseDuration } from '../../api/duration.ts';
import type { ExternalCluster } from '../../api/external-cluster.ts';
import { type Inputs, ProviderError } from '../../api/provider.ts';
import { keyOf } from '../../kube/resource.ts';
import { matchesSelector, requirementsOf } from '../../kube/selector.ts';
import { backoffDelay } from '../../runtime/backoff.ts';
import { messageOf } from '../../runtime/errors.ts';
import { Loop } from '../../runtime/loop.ts';
import { providerOf } from '../bound-provider.ts';
import type { Context } from '../context.ts';
import { LONGEST_PERMISSION_RETRY_MS } from '../identities.ts';
import { type Listed, type Scope, scopeOf, withinScope } from './scope.ts';

/** What one round learnt from the cloud. */
export interface Findings {
  /** By cloud id, matching or not. */
  listed: Map<string | undefined, Listed & { matches: boolean }>;
  /** The children to prune, by UID, and why. */
  doomed: Map<string, string>;
  /** What the cloud would not tell. */
  failures: ProviderError[];
}

interface Options {
  context: Context;
  discovery: ClusterDiscovery;
  children: () => ExternalCluster[];
  onFindings: () => void;
}

/** Asks the cloud on behalf of one generation of one discovery. An older generation's findings go unread. */
export class Search {
  /** As it was when this generation was first seen: good for its spec and its name. */
  readonly discovery: ClusterDiscovery;
  /** Absent until a round has ended. */
  findings: Findings | undefined;
  readonly #options: Options;
  readonly #scope: Scope;
  readonly #inputs: Inputs;
  readonly #loop: Loop;
  readonly #stop = new AbortController();
  #failedRounds = 0;

  constructor(options: Options) {
    const { context, discovery } = options;
    const { metadata, spec } = discovery;
    this.discovery = discovery;
    this.#options = options;
    this.#scope = scopeOf(context.providers, discovery);
    this.#inputs = {
      identity: () => context.identities.of(metadata.namespace, spec.credentials),
      secret: async (name) => (await context.inputSecrets.read({ namespace: metadata.namespace, name }))?.data,
    };
    this.#loop = new Loop({
      clock: context.clock,
      step: () => this.#step(),
      onError: (error) => context.log.error({ key: keyOf(metadata), error: messageOf(error) }, 'cannot list clusters'),
    });
    // Each child that may be pruned has a question waiting on it.
    setMaxListeners(0, this.#stop.signal);
    this.#loop.wake();
  }

  /** Forgets what was found, and asks at once. */
  lookAgain(): void {
    this.findings = undefined;
    this.#loop.wake();
  }

  stop(): void {
    this.#loop.stop();
    this.#stop.abort();
  }

  async #step(): Promise<number> {
    const findings = await this.#list();
    const gaps = [...findings.failures];
    if (gaps.length === 0 && this.discovery.spec.prune !== 'Never') await this.#judgeStrays(findings);
    this.findings = findings;
    this.#options.onFindings();
    return this.#delayAfter(gaps);
  }

  async #list(): Promise<Findings> {
    const { clusters, gaps } = await this.#scope.list(this.#inputs, this.#stop.signal).catch((error: unknown) => {
      if (error instanceof ProviderError) return { clusters: [], gaps: [error] };
      throw error;
    });
    const listed = new Map(
      clusters.map((one) => [cloudIdOf(one.blocks), { ...one, matches: this.#matches(one.tags) }]),
    );
    return { listed, doomed: new Map(), failures: gaps };
  }

  /** A listing only raises the question, even a whole one: clouds leave out what an identity may not see. */
  async #judgeStrays({ listed, doomed, failures }: Findings): Promise<void> {
    const strays = this.#options.children().filter(({ metadata, spec }) => {
      const found = listed.get(cloudIdOf(spec));
      return !metadata.deletionTimestamp && (!found || (!found.matches && this.discovery.spec.prune === 'Unmatched'));
    });
    const judge = async (child: ExternalCluster): Promise<void> => {
      const { uid, name } = child.metadata;
      try {
        const cause = await this.#causeToPrune(child);
        if (cause) doomed.set(uid, cause);
      } catch (error) {
        if (!(error instanceof ProviderError)) throw error;
        failures.push(new ProviderError(error.reason, `${name} is not pruned, as ${error.message}`));
      }
    };
    await Promise.all(strays.map(judge));
    failures.sort((a, b) => a.message.localeCompare(b.message));
  }

  /** Asks about this very cluster, past every cache. Of one outside the scope, this discovery knows nothing. */
  async #causeToPrune(child: ExternalCluster): Promise<string | undefined> {
    const { spec } = this.discovery;
    const blocks = withinScope(spec, child.spec);
    if (!blocks) return undefined;
    const provider = providerOf(this.#options.context.providers, { ...child, spec: { ...child.spec, ...blocks } });
    try {
      const { tags } = await provider.describe(
        { endpoint: 'Auto', inputs: this.#inputs, signal: this.#stop.signal },
        0,
      );
      return spec.prune === 'Unmatched' && tags && !this.#matches(tags) ? 'its tags no longer match' : undefined;
    } catch (error) {
      if (error instanceof ProviderError && error.gone) return 'its cluster is gone';
      throw error;
    }
  }

  #matches(tags: Record<string, string>): boolean {
    return matchesSelector(requirementsOf(this.discovery.spec.selector), tags);
  }

  /** Never longer than the interval, as other regions may answer. The provider sends nothing to one that has asked for a wait. */
  #delayAfter(gaps: ProviderError[]): number {
    const { interval } = this.discovery.spec;
    const usual = interval ? parseDuration(interval) : this.#scope.defaultIntervalMs;
    const [gap] = gaps;
    this.#failedRounds = gap ? this.#failedRounds + 1 : 0;
    if (!gap) return usual;
    const maxMs = gap.reason === 'NotPermitted' ? LONGEST_PERMISSION_RETRY_MS : usual;
    return Math.min(Math.max(backoffDelay({ firstMs: 1000, maxMs }, this.#failedRounds), gap.retryAfterMs), usual);
  }
}

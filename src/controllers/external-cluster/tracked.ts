import type { ExternalCluster } from '../../api/external-cluster.ts';
import { PROVIDER_KEYS, type ProviderBlocks, type ProviderKey } from '../../api/provider-blocks.ts';
import type { Description, Inputs, IssuedCredential, Providers, Target } from '../../api/provider.ts';
import type { Credential } from '../../kube/access.ts';
import { Loop } from '../../runtime/loop.ts';
import type { Context } from '../context.ts';
import type { ClusterRecord } from './record.ts';

/** What the loops of one cluster share. */
export interface Tracked {
  readonly context: Context;
  /** As it was when this generation was first seen: good for its spec and its name. */
  readonly cluster: ExternalCluster;
  readonly provider: BoundProvider;
  readonly inputs: Inputs;
  readonly record: ClusterRecord;
  /** Aborts when this generation is no longer tracked. */
  readonly signal: AbortSignal;
  update(change: Partial<ClusterRecord>): void;
  /** Logs what no condition can tell. */
  onError(error: unknown): void;
}

type Question = Omit<Target<unknown>, 'block'>;

/** A provider, with the spec's block for it. */
export interface BoundProvider {
  name: string;
  defaultIntervalMs: number;
  block: object;
  describe(question: Question, maxAgeMs: number): Promise<Description>;
  credential(question: Question, refused?: Credential): Promise<IssuedCredential>;
}

export function providerOf(providers: Providers, { spec }: ExternalCluster): BoundProvider {
  for (const key of PROVIDER_KEYS) {
    const block = spec[key];
    if (block) return bind(providers, key, block);
  }
  throw new Error('the spec names no provider that this version knows');
}

function bind<Key extends ProviderKey>(providers: Providers, key: Key, block: ProviderBlocks[Key]): BoundProvider {
  const provider: Providers[Key] = providers[key];
  return {
    name: provider.name,
    defaultIntervalMs: provider.defaultIntervalMs,
    block,
    describe: (question, maxAgeMs) => provider.describe({ ...question, block }, maxAgeMs),
    credential: (question, refused) => provider.credential({ ...question, block }, refused),
  };
}

export function questionOf({ cluster, inputs, record, signal }: Tracked): Question {
  return { endpoint: cluster.spec.endpoint, inputs, known: record.facts, signal };
}

export function loopOf(tracked: Tracked, step: () => Promise<number>): Loop {
  return new Loop({ clock: tracked.context.clock, step, onError: (error) => tracked.onError(error) });
}

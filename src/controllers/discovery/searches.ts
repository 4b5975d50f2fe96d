import type { ClusterDiscovery } from '../../api/cluster-discovery.ts';
import { keyOf } from '../../kube/resource.ts';
import type { Search } from './search.ts';

/** The searches of this shard's discoveries, one for each. */
export class Searches {
  readonly #searches = new Map<string, Search>();
  readonly #start: (discovery: ClusterDiscovery) => Search;

  constructor(start: (discovery: ClusterDiscovery) => Search) {
    this.#start = start;
  }

  /** The search of this very object and generation. */
  find({ metadata }: ClusterDiscovery): Search | undefined {
    const search = this.#searches.get(keyOf(metadata));
    const { uid, generation } = search?.discovery.metadata ?? {};
    return uid === metadata.uid && generation === metadata.generation ? search : undefined;
  }

  ensure(discovery: ClusterDiscovery): Search {
    const current = this.find(discovery);
    if (current) return current;
    const key = keyOf(discovery.metadata);
    this.drop(key);
    const search = this.#start(discovery);
    this.#searches.set(key, search);
    return search;
  }

  drop(key: string): void {
    this.#searches.get(key)?.stop();
    this.#searches.delete(key);
  }

  dropAll(): void {
    for (const key of this.#searches.keys()) this.drop(key);
  }
}

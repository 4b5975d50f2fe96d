import type { ClusterDiscovery } from '../../api/cluster-discovery.ts';
import { Followers } from '../followers.ts';
import type { Search } from './search.ts';

export class Searches extends Followers<Search> {
  readonly #start: (discovery: ClusterDiscovery) => Search;

  constructor(start: (discovery: ClusterDiscovery) => Search) {
    super();
    this.#start = start;
  }

  ensure(discovery: ClusterDiscovery): Search {
    return this.current(discovery) ?? this.replace(discovery, () => this.#start(discovery));
  }
}

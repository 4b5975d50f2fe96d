import type { BareObject } from '../kube/core.ts';
import { keyOf } from '../kube/resource.ts';

interface Entry<Follower> {
  uid: string;
  generation: number | undefined;
  follower: Follower;
}

/** What talks to the outside on behalf of this shard's objects: one for each, made anew for each generation. */
export class Followers<Follower extends { stop(): void }> {
  readonly #entries = new Map<string, Entry<Follower>>();

  /** That of this very object, of whichever generation. */
  find({ metadata }: BareObject): Follower | undefined {
    const entry = this.#entries.get(keyOf(metadata));
    return entry?.uid === metadata.uid ? entry.follower : undefined;
  }

  /** That of this very object and generation. */
  current(object: BareObject): Follower | undefined {
    const { metadata } = object;
    return this.#entries.get(keyOf(metadata))?.generation === metadata.generation ? this.find(object) : undefined;
  }

  /** Stops whichever had the object's name, before it makes the next. */
  replace({ metadata }: BareObject, make: () => Follower): Follower {
    const key = keyOf(metadata);
    this.drop(key);
    const follower = make();
    this.#entries.set(key, { uid: metadata.uid, generation: metadata.generation, follower });
    return follower;
  }

  drop(key: string): void {
    this.#entries.get(key)?.follower.stop();
    this.#entries.delete(key);
  }

  dropAll(): void {
    for (const key of this.#entries.keys()) this.drop(key);
  }
}

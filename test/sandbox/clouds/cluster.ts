import type { Identity } from './identity.ts';
import type { Backend, Call, CloudName, ClusterOptions, Fault, FaultScope, KubernetesUser } from './types.ts';
import type { Matcher, Phase, Undo } from './types.ts';
import { randomHex, type World } from './world.ts';

/** A test's handle on one emulated cluster. Public fields may be assigned; the next call sees the change. */
export abstract class Cluster<I extends Identity = Identity> {
  abstract readonly cloud: CloudName;
  /** The phases that this cloud can express. */
  abstract readonly phases: Phase[];
  readonly identity: I;
  readonly name: string;
  readonly account: string;
  readonly region: string;
  proxied: boolean;
  version: string;
  tags: Record<string, string>;
  /** GKE's conditions, EKS's health issues, or (the first) AKS's provisioning error. */
  issues: { code: string; message: string }[] = [];
  /** GKE's `id` and AKS's `resourceUID`. EKS has only `createdAt`. */
  id = randomHex(24);
  createdAt: Date;
  protected readonly world: World;
  readonly #label = `c-${randomHex(12)}`;
  #backend: Backend;
  #exists = true;
  #address: string | undefined;
  #ca: string | undefined;

  constructor(world: World, identity: I, options: ClusterOptions<I> & { region: string; version: string }) {
    this.world = world;
    this.identity = identity;
    this.name = options.name ?? `cluster-${randomHex(8)}`;
    this.account = options.account ?? identity.account;
    this.region = options.region;
    this.#backend = options.backend;
    this.backend = options.backend;
    this.proxied = options.proxied ?? false;
    this.version = options.version;
    this.tags = options.tags ?? {};
    this.createdAt = new Date(world.now());
    identity.allow(this.account);
    this.admit(identity, { groups: options.groups });
    for (const side of ['public', 'private']) {
      world.routes.set(`${this.#label}-${side}.sandbox.test`, () => this.backend.port);
    }
  }

  /** The provider's block of an ExternalCluster, to spread into its spec: `{ eks: { region, name } }`. */
  abstract get spec(): Partial<Record<CloudName, Record<string, string | boolean>>>;

  /** The provider's block of a ClusterDiscovery that finds this cluster. */
  abstract get discoverySpec(): Partial<Record<CloudName, Record<string, string | string[]>>>;

  /** The cloud's full name for it: an ARN or a resource path. */
  abstract get resource(): string;

  /** Puts the cluster in the cloud's usual state for that phase. Throws if the cloud has none. */
  abstract setPhase(phase: Phase): void;

  get secretData(): Record<string, string> {
    return this.identity.secretData;
  }

  /** Assigning another moves the cluster: its address and CA follow, unless they were set by hand. */
  get backend(): Backend {
    return this.#backend;
  }

  set backend(backend: Backend) {
    const { residents } = this.world;
    residents.get(this.#backend.id)?.delete(this);
    residents.set(backend.id, (residents.get(backend.id) ?? new Set<Cluster>()).add(this));
    this.#backend = backend;
  }

  /** `host[:port]` of its usual endpoint. Assign undefined to follow the backend again. */
  get address(): string {
    return this.#address ?? (this.proxied ? `${this.#label}-public.sandbox.test` : `127.0.0.1:${this.backend.port}`);
  }

  set address(address: string | undefined) {
    this.#address = address;
  }

  /** Another name for the same backend, which serves as the private endpoint. */
  get privateAddress(): string {
    return this.proxied ? `${this.#label}-private.sandbox.test` : `localhost:${this.backend.port}`;
  }

  /** PEM; may be a bundle. Assign undefined to follow the backend again. */
  get ca(): string {
    return this.#ca ?? this.backend.ca;
  }

  set ca(ca: string | undefined) {
    this.#ca = ca;
  }

  get exists(): boolean {
    return this.#exists;
  }

  /** Lets an identity in. A backend accepts a token if any cluster on it does. */
  admit(identity: Identity = this.identity, user: Partial<KubernetesUser> = {}): void {
    const { username = identity.username, groups = ['system:masters'] } = user;
    identity.admissions.set(this, { username, groups });
  }

  /** The identity's tokens get 401 from now on, while the cloud still describes the cluster to it. */
  dismiss(identity: Identity = this.identity): void {
    identity.admissions.delete(this);
  }

  /** The cloud says not found, and the backend refuses the cluster's tokens. */
  remove(): void {
    this.#exists = false;
  }

  /** The same name, but another cluster, with a new id and creation time. */
  recreate(): void {
    this.#exists = true;
    this.id = randomHex(24);
    this.createdAt = new Date(Math.max(this.world.now(), this.createdAt.getTime() + 1000));
  }

  /** Spoils the calls that name this cluster. For listings and logins, see `identity.fault`. */
  fault(fault: Fault, scope: FaultScope = {}): Undo {
    return this.world.calls.inject({ resource: this.resource, ...scope }, fault);
  }

  /** The calls that name this cluster. */
  calls(matcher: Matcher = {}): Call[] {
    return this.world.calls.list({ resource: this.resource, ...matcher });
  }

  /** Also sets the issues, since on some clouds they decide the phase. */
  protected enter<State>(states: Map<Phase, State>, phase: Phase, issueCode: string): State {
    const state = states.get(phase);
    if (state === undefined) throw new Error(`${this.cloud} has no state for the phase ${phase}`);
    const troubled = phase === 'Warning' || phase === 'Error';
    this.issues = troubled ? [{ code: issueCode, message: 'The account has run out of quota.' }] : [];
    return state;
  }
}

/** One cloud's clusters, by the scope that a listing covers and their name within it. */
export class Inventory<C extends Cluster> {
  readonly #scopes = new Map<string, Map<string, C>>();

  add(scope: string, key: string, cluster: C): C {
    if (this.get(scope, key)) throw new Error(`${cluster.resource} exists already`);
    this.#scopes.set(scope, (this.#scopes.get(scope) ?? new Map<string, C>()).set(key, cluster));
    return cluster;
  }

  get(scope: string, key: string): C | undefined {
    const cluster = this.#scopes.get(scope)?.get(key);
    return cluster?.exists ? cluster : undefined;
  }

  list(scope: string): C[] {
    return [...(this.#scopes.get(scope)?.values() ?? [])].filter((cluster) => cluster.exists);
  }
}

/** Pages by the last name seen, so that a cluster which goes between two pages hides no other. */
export function page<C extends Cluster>(
  clusters: C[],
  token: string | null,
  size: number,
): { items: C[]; next?: string } {
  const after = Buffer.from(token ?? '', 'base64').toString();
  const rest = clusters.filter(({ resource }) => resource > after).sort((a, b) => (a.resource < b.resource ? -1 : 1));
  const last = rest.length > size ? rest[size - 1] : undefined;
  return { items: rest.slice(0, size), next: last && Buffer.from(last.resource).toString('base64') };
}

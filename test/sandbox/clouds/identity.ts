import type { Cluster } from './cluster.ts';
import type { Call, CloudName, Fault, FaultScope, IdentityOptions, KubernetesUser, Matcher } from './types.ts';
import type { Permission, ServiceAccountName, Undo } from './types.ts';
import { type Grant, randomHex, type World } from './world.ts';

/** A principal of one cloud. It starts with every permission in its own account. Public fields may be assigned. */
export abstract class Identity {
  abstract readonly cloud: CloudName;
  /** Its name in the call log: an e-mail address, an IAM ARN or a client id. */
  readonly principal: string;
  readonly account: string;
  /** The longest life of a token or session issued from now on. */
  tokenLifeSeconds: number;
  /** The ServiceAccount of the hub that may become this identity. */
  serviceAccount: ServiceAccountName | undefined;
  /** How many clusters one page of its EKS or AKS listings holds. */
  pageSize = 100;
  /** The clusters that let it in, and as whom. */
  readonly admissions = new Map<Cluster, KubernetesUser>();
  protected readonly world: World;
  readonly #accounts = new Set<string>();
  readonly #denials = new Set<{ permission: Permission; cluster: Cluster | undefined }>();
  #generation = 0;

  constructor(world: World, principal: string, account: string, options: IdentityOptions) {
    this.world = world;
    this.principal = principal;
    this.account = account;
    this.tokenLifeSeconds = options.tokenLifeSeconds ?? 3600;
    this.serviceAccount = options.serviceAccount;
    this.#accounts.add(account);
  }

  /** The `stringData` of the Secret that leads to this identity, with the newest key; empty if it is keyless. */
  abstract get secretData(): Record<string, string>;

  /** What the provider's block of a spec needs to reach this identity, such as `roleArn`. */
  abstract get specFields(): Record<string, string>;

  /** Makes a new key and gives the new `secretData`. Older keys work until they are revoked. */
  abstract rotateKey(): Record<string, string>;

  abstract revokeKeys(options?: { keepNewest?: boolean }): void;

  /** Who a cluster says that it is, unless told otherwise. */
  get username(): string {
    return this.principal;
  }

  /** Every token and session issued so far stops working, at the cloud and at its clusters. */
  revokeTokens(): Promise<void> {
    this.#generation++;
    return Promise.resolve();
  }

  /** Gives every permission in another project or subscription. */
  allow(account: string): Undo {
    this.#accounts.add(account);
    return () => void this.#accounts.delete(account);
  }

  /** Takes one permission away, everywhere or on one cluster. */
  deny(permission: Permission, cluster?: Cluster): Undo {
    const denial = { permission, cluster };
    this.#denials.add(denial);
    return () => void this.#denials.delete(denial);
  }

  may(permission: Permission, account: string, cluster?: Cluster): boolean {
    const denied = this.#denials
      .values()
      .some((denial) => denial.permission === permission && (!denial.cluster || denial.cluster === cluster));
    return this.#accounts.has(account) && !denied;
  }

  /** Spoils this identity's calls, logins included. */
  fault(fault: Fault, scope: FaultScope = {}): Undo {
    return this.world.calls.inject({ principal: this.principal, ...scope }, fault);
  }

  calls(matcher: Matcher = {}): Call[] {
    return this.world.calls.list({ principal: this.principal, ...matcher });
  }

  newGrant(aud: string, askedSeconds = Infinity): Grant {
    const exp = Math.ceil(this.world.now() / 1000) + Math.min(askedSeconds, this.tokenLifeSeconds);
    return { principal: this.principal, exp, generation: this.#generation, aud, jti: randomHex(16).toUpperCase() };
  }

  hasRevoked(grant: Grant): boolean {
    return grant.generation !== this.#generation;
  }

  /** Looks through the backend's clusters or its own, whichever are fewer, so a large fleet costs no more. */
  admissionsAt(backendId: string): [Cluster, KubernetesUser][] {
    const shared = this.world.residents.get(backendId)?.intersection(this.admissions) ?? [];
    return [...shared].flatMap((cluster): [Cluster, KubernetesUser][] => {
      const user = this.admissions.get(cluster);
      return user && cluster.exists ? [[cluster, user]] : [];
    });
  }
}

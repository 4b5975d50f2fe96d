import type { ExternalCluster } from '../api/external-cluster.ts';
import type { Credential, Endpoint } from '../kube/access.ts';
import type { BareObject } from '../kube/core.ts';
import { keyOf, type ObjectRef } from '../kube/resource.ts';
import { fingerprint } from './marks.ts';

/** What is written down about a credential, beside it. */
export interface Provenance {
  /** Stands for the part of the spec that asks for this credential. */
  source: string;
  /** Stands for what it was made from, where that can change under the same spec. */
  issuer?: string;
  renewable: boolean;
  /** Wall-clock milliseconds. */
  expiresAt?: number;
  /** When we renew it or, if we cannot, begin to warn. */
  renewAt?: number;
}

export interface HeldCredential extends Provenance {
  credential: Credential;
  /** Set where the credential comes as one piece with an address, and must be sent to no other. */
  endpoint?: Endpoint;
}

export function hasExpired(held: { expiresAt?: number } | undefined, now: number): boolean {
  return (held?.expiresAt ?? Infinity) <= now;
}

/** The `source` of the provider's own credential. */
export function providerSource(cluster: ExternalCluster, block: object): string {
  return fingerprint(cluster, block, cluster.spec.credentials);
}

/** The `source` of a `serviceAccount` output's token, which outlasts a change of role. */
export function accountSource(cluster: BareObject, output: string, account: ObjectRef, ttl: string): string {
  return fingerprint(cluster, output, keyOf(account), ttl);
}

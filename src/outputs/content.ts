import type { ExternalCluster } from '../api/external-cluster.ts';
import type { Format } from '../api/output.ts';
import type { Credential, Endpoint } from '../kube/access.ts';
import { type BareObject, type Secret, textOf, toBase64 } from '../kube/core.ts';
import { keyOf, type ObjectRef } from '../kube/resource.ts';
import { digest } from '../runtime/digest.ts';
import { FORMATS } from './formats.ts';
import { type Receipt, receiptOf } from './marks.ts';
import type { OutputPlan } from './plan.ts';

/** What is written down about a credential, beside it. */
interface Provenance {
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

/** The part of an output's Secret that a credential decides. */
export interface Content extends Pick<Secret, 'type' | 'data'>, Pick<Receipt, 'format' | 'account' | 'credential'> {}

export function hasExpired(held: { expiresAt?: number } | undefined, now: number): boolean {
  return (held?.expiresAt ?? Infinity) <= now;
}

export function renderContent(plan: OutputPlan, endpoint: Endpoint, held: HeldCredential | undefined): Content {
  const { format } = plan.spec;
  const values = Object.entries(FORMATS[format].render(plan, endpoint, held?.credential));
  const data = Object.fromEntries(values.flatMap(([key, text]) => (text === undefined ? [] : [[key, toBase64(text)]])));
  return {
    format,
    type: FORMATS[format].type,
    data,
    account: plan.spec.serviceAccount?.clusterRole && plan.spec.name,
    credential: held && {
      source: held.source,
      issuer: held.issuer,
      renewable: held.renewable,
      expiresAt: held.expiresAt,
      renewAt: held.renewAt,
      checksum: checksumOf(plan.cluster, format, data, held),
    },
  };
}

/** The content that a Secret has now. It may be in another format than the plan's, if another output wrote it. */
export function contentOf(plan: OutputPlan, secret: Secret): Content {
  const { format = plan.spec.format, account, credential } = receiptOf(secret) ?? {};
  return { format, type: secret.type, data: secret.data, account, credential };
}

/** Takes back the longest-lived credential from that source, of those that the outputs hold just as we wrote them. */
export function adoptCredential(cluster: BareObject, outputs: Secret[], source: string): HeldCredential | undefined {
  const intact = outputs.flatMap((secret) => {
    const { format, credential } = receiptOf(secret) ?? {};
    if (!format || credential?.source !== source) return [];
    const { checksum, ...provenance } = credential;
    return checksum === checksumOf(cluster, format, secret.data, provenance) ? [{ secret, format, provenance }] : [];
  });
  const [best] = intact.toSorted((a, b) => (b.provenance.expiresAt ?? 0) - (a.provenance.expiresAt ?? 0));
  if (!best) return undefined;
  const { endpoint, credential } = FORMATS[best.format].read(textOf(best.secret));
  return { ...best.provenance, credential, ...(!best.provenance.renewable && { endpoint }) };
}

/** The address and CA in an output, if it holds a credential and is just as we wrote it. */
export function addressIn(cluster: BareObject, secret: Secret): Pick<Endpoint, 'server' | 'ca'> | undefined {
  const { format, credential } = receiptOf(secret) ?? {};
  if (!format || !credential || credential.checksum !== checksumOf(cluster, format, secret.data, credential))
    return undefined;
  const { server, ca } = FORMATS[format].read(textOf(secret)).endpoint;
  return { server, ca };
}

/** The `source` of the provider's own credential. */
export function providerSource(cluster: ExternalCluster, block: object): string {
  return fingerprint(cluster, block, cluster.spec.credentials);
}

/** The `source` of a `serviceAccount` output's token, which outlasts a change of role. */
export function accountSource(cluster: BareObject, output: string, account: ObjectRef, ttl: string): string {
  return fingerprint(cluster, output, keyOf(account), ttl);
}

/** A short stand-in for values. The object's UID keys it, which a reader of another namespace's outputs does not know. */
export function fingerprint(cluster: BareObject, ...values: unknown[]): string {
  return digest(cluster.metadata.uid, values).slice(0, 24);
}

function checksumOf(cluster: BareObject, format: Format, data: Secret['data'], provenance: Provenance): string {
  const { source, issuer, renewable, expiresAt, renewAt } = provenance;
  const entries = Object.keys(data)
    .toSorted()
    .map((key) => [key, data[key]]);
  return fingerprint(cluster, format, entries, source, issuer, renewable, expiresAt, renewAt);
}

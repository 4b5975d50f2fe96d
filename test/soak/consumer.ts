import { Client } from 'undici';
import { parse } from 'yaml';
import type { ApiServer, Json } from '../sandbox/index.ts';
import { valuesOf } from '../support/registration.ts';
import type { Fleet, Output } from './fleet.ts';
import { HEAL_WITHIN_MS, type Ledger } from './ledger.ts';
import type { Report } from './report.ts';

interface Login {
  server: string;
  ca: string;
  token: string;
}

/** What the consumer knows of one output. */
interface Use {
  /** When it was last read from the hub, and its UID then. */
  readAt: number;
  uid?: string;
  /** When the last request that worked was sent. */
  workedAt: number;
  /** Without an excuse, it has been reported. */
  outage?: { since: number; excuse: string | undefined };
  login?: Login;
  version?: string;
  client?: Client;
}

const keyOf = ({ metadata }: Json) => `${metadata.namespace}/${metadata.name}`;
const fromBase64 = (text: string) => Buffer.from(text, 'base64').toString();

/** Uses every output, and judges each failure. It shares no code with the product. */
export class Consumer {
  /** Every token that it has been handed, bare and as a Secret holds it. */
  readonly secrets = new Set<string>();
  readonly #hub: ApiServer;
  readonly #fleet: Fleet;
  readonly #ledger: Ledger;
  readonly #report: Report;
  readonly #uses = new Map<Output, Use>();
  #read = { at: 0, secrets: new Map<string, Json>() };

  constructor(hub: ApiServer, fleet: Fleet, ledger: Ledger, report: Report) {
    this.#hub = hub;
    this.#fleet = fleet;
    this.#ledger = ledger;
    this.#report = report;
  }

  /** Whether every output has worked since that time, but for those whose failure is already reported. */
  isServedSince(time: number): boolean {
    const uses = this.#fleet.present.flatMap(({ outputs }) => outputs.map((output) => this.#uses.get(output)));
    return uses.every((use) => use && (use.outage ? !use.outage.excuse : use.workedAt >= time));
  }

  /** One request with each output. While the hub is away it goes on with what it has, like a pod with a mount. */
  async useAll(): Promise<void> {
    const [at, members] = [Date.now(), this.#fleet.present];
    const listed = await this.#hub
      .list('Secret', { labelSelector: 'app.kubernetes.io/managed-by=mooring' })
      .catch(() => {});
    if (listed) this.#read = { at, secrets: new Map(listed.map((secret) => [keyOf(secret), secret])) };

    const live = members.flatMap((member) => member.outputs.map((output) => ({ member, output })));
    await Promise.all(
      live.map(async ({ member, output }) => {
        const known = this.#uses.get(output);
        // What was read earlier may be a namesake's.
        if (!known && !listed) return;
        const use = known ?? { readAt: member.createdAt, workedAt: member.createdAt };
        this.#uses.set(output, use);
        const secret = this.#find(output);
        const failure = secret ? await this.#request(use, output, secret) : 'there is no such Secret';
        if (member.state !== 'present') return;
        this.#checkPresence(use, output, secret);
        if (failure) this.#onFailure(use, output, secret, failure, at);
        else this.#onSuccess(use, output, at);
      }),
    );
    for (const [output, { client }] of this.#uses) {
      if (live.some((each) => each.output === output)) continue;
      this.#uses.delete(output);
      await client?.destroy();
    }
  }

  #find({ key, format }: Output): Json {
    const secret = this.#read.secrets.get(key);
    const isHidden = format === 'ArgoCD' && secret?.metadata.labels['argocd.argoproj.io/secret-type'] !== 'cluster';
    return isHidden ? undefined : secret;
  }

  /** Gives the reason if it fails. */
  async #request(use: Use, { format }: Output, secret: Json): Promise<string | undefined> {
    this.#report.requests++;
    try {
      if (use.version !== secret.metadata.resourceVersion) await this.#load(use, format, secret);
      const reply = await use.client?.request({
        method: 'POST',
        path: '/apis/authentication.k8s.io/v1/selfsubjectreviews',
        headers: { authorization: `Bearer ${use.login?.token}`, 'content-type': 'application/json' },
        body: JSON.stringify({ apiVersion: 'authentication.k8s.io/v1', kind: 'SelfSubjectReview' }),
      });
      await reply?.body.dump();
      return reply?.statusCode === 201 ? undefined : `the cluster answered ${reply?.statusCode}`;
    } catch (error) {
      return String(error);
    }
  }

  async #load(use: Use, format: string, secret: Json): Promise<void> {
    const login = loginIn(format, valuesOf(secret));
    this.secrets.add(login.token);
    for (const [key, text] of Object.entries(valuesOf(secret))) {
      if (text.includes(login.token)) this.secrets.add(secret.data[key]);
    }
    if (login.server !== use.login?.server || login.ca !== use.login.ca) {
      await use.client?.destroy();
      use.client = new Client(login.server, { connect: { ca: login.ca, maxCachedSessions: 0 }, allowH2: false });
    }
    use.login = login;
    use.version = secret.metadata.resourceVersion;
  }

  /** A new UID tells of a deletion between two reads. */
  #checkPresence(use: Use, { key }: Output, secret: Json): void {
    const uid = secret?.metadata.uid;
    const wasOurDoing = () => this.#ledger.between(use.readAt, Date.now()).some(({ kills }) => kills === key);
    if (use.uid && uid !== use.uid && !wasOurDoing()) this.#report.violate('withdrawn', key);
    use.uid = uid;
    use.readAt = this.#read.at;
  }

  #onFailure(use: Use, { key, scopes }: Output, secret: Json, failure: string, at: number): void {
    if (!use.outage) {
      const expiry = secret?.metadata.annotations['mooring.dev/expires-at'];
      const death = { scopes, from: use.workedAt, to: Date.now(), expiresAt: expiry && Date.parse(expiry) };
      use.outage = { since: at, excuse: this.#ledger.excuse(death)?.kind };
      if (!use.outage.excuse) this.#report.violate('dead', `${key}: ${failure} (expires ${expiry ?? 'never'})`);
    }
    const { since, excuse } = use.outage;
    if (!excuse || at <= this.#ledger.freeFrom(scopes, since) + HEAL_WITHIN_MS) return;
    this.#report.violate('heal', `${key}, after "${excuse}" at ${new Date(since).toISOString()}: ${failure}`);
    use.outage.excuse = undefined;
  }

  #onSuccess(use: Use, { key, scopes }: Output, at: number): void {
    const { since = 0, excuse } = use.outage ?? {};
    if (excuse) {
      const healMs = Math.max(at - this.#ledger.freeFrom(scopes, since), 0);
      this.#report.outages.push({ excuse, healMs });
      if (healMs > HEAL_WITHIN_MS / 2) this.#report.log(`${key} took ${healMs} ms to heal after "${excuse}"`);
    }
    use.outage = undefined;
    // As of the read: a fault may have spoilt the Secret since.
    use.workedAt = this.#read.at;
  }
}

function loginIn(format: string, values: Record<string, string>): Login {
  if (format === 'ArgoCD') {
    const { bearerToken, tlsClientConfig } = JSON.parse(values.config ?? '');
    return { server: values.server ?? '', ca: fromBase64(tlsClientConfig.caData), token: bearerToken };
  }
  const { clusters, users } = parse(values.kubeconfig ?? values.value ?? '');
  const [{ cluster }, { user }] = [clusters[0], users[0]];
  const token = user.tokenFile ? values[user.tokenFile] : user.token;
  return { server: cluster.server, ca: fromBase64(cluster['certificate-authority-data']), token };
}

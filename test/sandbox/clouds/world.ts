import { createHmac, createPublicKey, randomBytes } from 'node:crypto';
import { createServer } from 'node:http';
import { Calls, Recent } from './calls.ts';
import type { Cluster } from './cluster.ts';
import type { Jwt } from './jwt.ts';
import type { CloudsOptions, HubIssuer, ServiceAccountName } from './types.ts';
import { type Handler, Listener, respond, type Service } from './wire.ts';

/** What an access token or a session stands for. */
export interface Grant {
  principal: string;
  /** Epoch seconds. */
  exp: number;
  /** The identity's generation when it was issued; revoking starts a new one. */
  generation: number;
  /** Google's scopes, Azure's resource, or an AWS session's name. */
  aud: string;
  jti: string;
}

export type FederationFlaw = 'issuer' | 'signature' | 'expired' | 'audience' | 'subject';

export function randomHex(length: number): string {
  return randomBytes(length).toString('hex').slice(0, length);
}

export function subjectOf({ namespace, name }: ServiceAccountName): string {
  return `system:serviceaccount:${namespace}:${name}`;
}

/** What the three clouds share: time, the log, the names that resolve, and the hub that they trust. */
export class World {
  readonly now: () => number;
  readonly calls: Calls;
  readonly secrets = new Recent<string>(10_000);
  /** Names that the proxy tunnels untouched, with the loopback port that each leads to. */
  readonly routes = new Map<string, () => number>();
  /** The clusters on each backend, by its id. */
  readonly residents = new Map<string, Set<Cluster>>();
  readonly #hub: HubIssuer | undefined;
  readonly #key = randomBytes(32);
  readonly #listeners: Listener[] = [];

  constructor({ hubIssuer, now = Date.now }: CloudsOptions) {
    this.now = now;
    this.calls = new Calls(now);
    this.#hub = hubIssuer;
  }

  /** The SDKs and the hub sign by the machine's clock even where a test moves `now`, so either clock will do. */
  byEitherClock(holds: (now: number) => boolean): boolean {
    return holds(this.now()) || holds(Date.now());
  }

  isCurrent({ claims: { iat = 0, nbf = iat, exp = 0 } }: Jwt): boolean {
    return this.byEitherClock((now) => now / 1000 < exp && now / 1000 > nbf - 300);
  }

  /** Notes one line of a PEM key as a secret, since that survives quoting and escaping. Gives the key back. */
  recordKey(pem: string): string {
    this.secrets.add(pem.split('\n')[2] ?? pem);
    return pem;
  }

  mac(text: string): string {
    return createHmac('sha256', this.#key).update(text).digest('base64url');
  }

  /** A token is a JWT that carries its grant, so a long run stores nothing for it. */
  seal(grant: Grant, extraClaims: object = {}): string {
    const parts = [
      { typ: 'JWT', alg: 'HS256' },
      { ...extraClaims, ...grant },
    ];
    const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString('base64url')).join('.');
    return `${signed}.${this.mac(signed)}`;
  }

  unseal(token: string): Grant | undefined {
    const [head, body = '', signature] = token.split('.');
    if (signature !== this.mac(`${head}.${body}`)) return undefined;
    const grant: Grant = JSON.parse(Buffer.from(body, 'base64url').toString());
    return grant;
  }

  /** For Google and AWS, whose tokens tell their holder nothing. */
  sealOpaque(grant: Grant): string {
    return Buffer.from(this.seal(grant)).reverse().toString('base64url');
  }

  unsealOpaque(token: string): Grant | undefined {
    return this.unseal(Buffer.from(token, 'base64url').reverse().toString());
  }

  hasExpired(grant: Grant): boolean {
    return this.now() >= grant.exp * 1000;
  }

  /** Judges a ServiceAccount token of the hub as a cloud's federation does; undefined if it is good. */
  async federationFlaw(
    jwt: Jwt,
    audiences: string[],
    trusted: ServiceAccountName | undefined,
  ): Promise<FederationFlaw | undefined> {
    if (!this.#hub || jwt.claims.iss !== this.#hub.issuer) return 'issuer';
    if (!(await this.#hub.publicKeys()).some((pem) => jwt.signedBy(createPublicKey(pem)))) return 'signature';
    if (!this.isCurrent(jwt)) return 'expired';
    if (!jwt.audiences.some((audience) => audiences.includes(audience))) return 'audience';
    return trusted && jwt.claims.sub === subjectOf(trusted) ? undefined : 'subject';
  }

  /** Listens until the clouds stop. */
  async listen(listener: Listener): Promise<number> {
    this.#listeners.push(await listener.listen());
    return listener.port;
  }

  /** Serves plain HTTP on loopback, as the ambient identity endpoints do; gives `host:port`. */
  async servePlain(service: Service): Promise<string> {
    const handler: Handler = this.calls.serve(service);
    const server = createServer((request, response) => respond(handler, request, response));
    return `127.0.0.1:${await this.listen(new Listener(server))}`;
  }

  stop(): void {
    for (const listener of this.#listeners.splice(0)) listener.close();
  }
}

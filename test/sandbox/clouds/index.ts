import { z } from 'zod';
import { Authority } from '../pki.ts';
import { AwsIdentity } from './aws/iam.ts';
import { Eks, type EksCluster } from './aws/eks.ts';
import { Aks } from './azure/aks.ts';
import type { AksCluster } from './azure/cluster.ts';
import { AzureIdentity } from './azure/entra.ts';
import type { Calls } from './calls.ts';
import { Gke, type GkeCluster } from './google/gke.ts';
import { GoogleIdentity } from './google/iam.ts';
import type { Identity } from './identity.ts';
import { type Proxy, startFront, startProxy, type Tunnel } from './proxy.ts';
import type { CloudName, CloudsOptions, ClusterOptions, Fault, FaultScope, IdentityOptions } from './types.ts';
import type { KubernetesUser, Undo } from './types.ts';
import { type Handler, json } from './wire.ts';
import { randomHex, World } from './world.ts';

export type { Cluster } from './cluster.ts';
export type { Identity } from './identity.ts';
export type { Backend, CloudName, Fault, Phase } from './types.ts';

export const cloudNames: CloudName[] = ['gke', 'eks', 'aks'];

interface ClusterOf {
  gke: GkeCluster;
  eks: EksCluster;
  aks: AksCluster;
}

export interface Clouds {
  /** For HTTPS_PROXY. */
  proxyUrl: string;
  /** PEM, for NODE_EXTRA_CA_CERTS. It signs the clouds' names and the token webhook. */
  ca: string;
  gke: Gke;
  eks: Eks;
  aks: Aks;
  calls: Calls;
  /** The same call for every cloud. `gke`, `eks` and `aks` have one with that cloud's further options. */
  addIdentity(cloud: CloudName, options?: IdentityOptions): Identity;
  addCluster<C extends CloudName>(cloud: C, options: ClusterOptions<Identity>): ClusterOf[C];
  /** Handles have a `fault` of their own, already scoped to them. */
  fault(scope: FaultScope, fault: Fault): Undo;
  /** Where the API server with this id posts its TokenReviews. */
  tokenWebhookUrl(backendId: string): string;
  /** What that webhook answers: who a bearer token is at this backend, if anybody. */
  authenticate(backendId: string, token: string): KubernetesUser | undefined;
  /** Gives a new `*.sandbox.test` name that the proxies, and nothing else, lead to this loopback port. */
  route(port: number): string;
  tunnels(): Tunnel[];
  /** Another proxy with its own record. It also tunnels to the given ports of 127.0.0.1. */
  startProxy(loopbackPorts?: number[]): Promise<Proxy>;
  /** The last 10,000 or more keys and tokens that were handed out or shown to a cluster, for leak checks. */
  issuedSecrets(): string[];
  stop(): Promise<void>;
}

const tokenReview = z.object({ apiVersion: z.string(), spec: z.object({ token: z.string() }) });

/** Starts GKE, EKS, AKS and their token services, under their real host names, behind one proxy on loopback. */
export async function startClouds(options: CloudsOptions = {}): Promise<Clouds> {
  const world = new World(options);
  const authority = await Authority.create('Sandbox clouds');
  const [gke, eks, aks] = [new Gke(world), new Eks(world), new Aks(world)];

  const authenticate = (backendId: string, token: string) =>
    gke.authenticate(backendId, token) ?? eks.authenticate(backendId, token) ?? aks.authenticate(backendId, token);
  const webhook: Handler = ({ url, body }) => {
    const { apiVersion, spec } = tokenReview.parse(JSON.parse(body.toString()));
    const user = authenticate(decodeURIComponent(url.pathname.replace('/token-review/', '')), spec.token);
    return json({ apiVersion, kind: 'TokenReview', status: { authenticated: user !== undefined, user } });
  };

  const cloudAt = (host: string) => gke.handlerFor(host) ?? eks.handlerFor(host) ?? aks.handlerFor(host);
  const frontPort = await startFront(world, authority, (host) => (host === '127.0.0.1' ? webhook : cloudAt(host)));
  const newProxy = (loopbackPorts: number[] = []) =>
    startProxy(world, (host, port) => {
      if (host === '127.0.0.1' || host === 'localhost') return loopbackPorts.includes(port) ? port : undefined;
      return port === 443 && cloudAt(host) ? frontPort : world.routes.get(host)?.();
    });
  const proxy = await newProxy();

  const adders: { [C in CloudName]: (options: ClusterOptions<Identity>) => ClusterOf[C] } = {
    gke: (cluster) => gke.addCluster({ ...cluster, identity: narrow(cluster.identity, GoogleIdentity) }),
    eks: (cluster) => eks.addCluster({ ...cluster, identity: narrow(cluster.identity, AwsIdentity) }),
    aks: (cluster) => aks.addCluster({ ...cluster, identity: narrow(cluster.identity, AzureIdentity) }),
  };

  return {
    proxyUrl: proxy.url,
    ca: authority.cert,
    gke,
    eks,
    aks,
    calls: world.calls,
    addIdentity: (cloud, identity) => ({ gke, eks, aks })[cloud].addIdentity(identity),
    addCluster: (cloud, cluster) => adders[cloud](cluster),
    fault: (scope, fault) => world.calls.inject(scope, fault),
    tokenWebhookUrl: (backendId) => `https://127.0.0.1:${frontPort}/token-review/${encodeURIComponent(backendId)}`,
    authenticate,
    route(port) {
      const host = `r-${randomHex(12)}.sandbox.test`;
      world.routes.set(host, () => port);
      return host;
    },
    tunnels: () => proxy.tunnels(),
    startProxy: newProxy,
    issuedSecrets: () => [...new Set(world.secrets.list())].filter(Boolean),
    async stop() {
      world.stop();
      gke.stop();
    },
  };
}

function narrow<I extends Identity>(identity: Identity | undefined, type: new (...args: never[]) => I): I | undefined {
  if (identity === undefined || identity instanceof type) return identity;
  throw new Error(`${identity.principal} is an identity of another cloud, ${identity.cloud}`);
}

import type { Authority } from '../pki.ts';

export type CloudName = 'gke' | 'eks' | 'aks';

/** An API server on 127.0.0.1, real or a stand-in. Several emulated clusters may share one. */
export interface Backend {
  id: string;
  port: number;
  ca: string;
  authority: Authority;
}

/** The hub as an OIDC issuer, which every cloud's federation trusts. */
export interface HubIssuer {
  issuer: string;
  /** PEM. */
  publicKeys(): Promise<string[]>;
}

export interface CloudsOptions {
  hubIssuer?: HubIssuer;
  /** Epoch milliseconds. Decides when everything that the clouds issue expires. */
  now?: () => number;
}

export type Phase =
  | 'Provisioning'
  | 'Running'
  | 'Reconciling'
  | 'Starting'
  | 'Stopping'
  | 'Stopped'
  | 'Deleting'
  | 'Warning'
  | 'Error'
  | 'Unknown';

/** `credentials` and `adminCredentials` are AKS's two calls; `connect` guards GKE's DNS endpoint. */
export type Permission = 'get' | 'list' | 'credentials' | 'adminCredentials' | 'connect';

export interface KubernetesUser {
  username: string;
  groups: string[];
}

export interface ServiceAccountName {
  namespace: string;
  name: string;
}

export interface IdentityOptions {
  /** The project, account or subscription that it may read. By default a new one, so tests never meet. */
  account?: string;
  /** On EKS this makes the identity a role, since only a session can cut a token's 15 minutes short. */
  tokenLifeSeconds?: number;
  /** Keyless: the identity has no key, and trusts this ServiceAccount of the hub. */
  serviceAccount?: ServiceAccountName;
}

export interface ClusterOptions<I> extends IdentityOptions {
  backend: Backend;
  /** Who may read and enter the cluster. By default a new identity, made from these same options. */
  identity?: I;
  name?: string;
  /** The region, or GKE's location. */
  region?: string;
  phase?: Phase;
  version?: string;
  tags?: Record<string, string>;
  /** Gives the cluster a `*.sandbox.test` address, which only the proxy can reach. */
  proxied?: boolean;
  /** The identity's groups inside the cluster; `system:masters` by default. */
  groups?: string[];
}

/** What a call is about. The log and the faults both select by these fields. */
export interface Subject {
  cloud: CloudName;
  operation: Operation;
  /** Who the caller claims to be: an e-mail address, an IAM ARN or a client id. */
  principal?: string;
  /** The role or service account that a login asks to become. */
  target?: string;
  account?: string;
  region?: string;
  /** The cluster's name. */
  cluster?: string;
  /** The cloud's full name for what was asked. */
  resource?: string;
}

export const operations = {
  // Google
  JwtGrant: 'login',
  TokenExchange: 'login',
  GenerateAccessToken: 'login',
  Metadata: 'login',
  GetCluster: 'get',
  ListClusters: 'list', // AWS's too
  // AWS
  AssumeRole: 'login',
  AssumeRoleWithWebIdentity: 'login',
  GetCallerIdentity: 'other',
  PodIdentity: 'login',
  DescribeCluster: 'get',
  // Azure
  Token: 'login',
  OpenIdConfiguration: 'other',
  GetManagedCluster: 'get',
  ListManagedClusters: 'list',
  ListClusterUserCredential: 'credentials',
  ListClusterAdminCredential: 'credentials',
  /** Anything else, every write included. It is logged and refused. */
  Unsupported: 'unsupported',
} as const;

export type Operation = keyof typeof operations;

/** An operation's purpose, the same on every cloud. */
type Kind = (typeof operations)[Operation];

/** Every given field must be equal. `principal` also matches a login's target. */
export type Matcher = Partial<Subject> & { kind?: Kind; host?: string };

export interface Call extends Subject {
  kind: Kind;
  at: number;
  method: string;
  host: string;
  /** With its query. */
  path: string;
  /** The HTTP status, or its equivalent for gRPC; 0 while there is no answer. */
  status: number;
  faulted: boolean;
}

export type Fault =
  /** An error in the service's own shape. A 429 with `retryAfterSeconds` is a throttle. */
  | { status: number; code?: string; message?: string; retryAfterSeconds?: number }
  /** The true answer, late. */
  | { delayMs: number }
  /** A call that hangs stays hung after the undo, as on a dead connection. */
  | 'hang'
  | 'hang-mid-reply'
  | 'reset'
  | 'rubbish'
  | 'html'
  | 'endless';

export type FaultScope = Matcher & { times?: number };

export type Undo = () => void;

import type { HubFlags } from '../flags.ts';

const SIGN_IN_FLAGS = ['secret', 'serviceAccount', 'operatorIdentity'] as const;

/** Each is named as its field in that cloud's block. */
export const BLOCK_FLAGS = {
  eks: ['roleArn', 'externalId'],
  gke: ['serviceAccountEmail', 'workloadIdentityProvider'],
  aks: ['tenantId', 'clientId', 'adminCredentials', 'cloud'],
} as const;

type Cloud = keyof typeof BLOCK_FLAGS;
type CloudFlag = (typeof SIGN_IN_FLAGS)[number] | (typeof BLOCK_FLAGS)[Cloud][number] | 'endpoint';

export interface ImportFlags extends HubFlags, Partial<Record<CloudFlag, string | true>> {
  name?: string;
  label?: string[];
  proxyUrl?: string;
  dryRun?: boolean;
  wait?: boolean;
  timeout: number;
  fromContext?: string;
  shoot?: string;
  garden?: string;
}

/** A cluster to register. */
export interface Found {
  /** What its source calls it. */
  name: string;
  spec?: object;
  /** To be kept in a Secret of its own. */
  kubeconfig?: string;
}

/** Throws for a flag that has no meaning for a cluster of this cloud, or of none. */
export function refuseCloudFlags(flags: ImportFlags, cloud?: Cloud): void {
  const owners = Object.entries(BLOCK_FLAGS)
    .filter(([key]) => key !== cloud)
    .map(([key, names]): [string, readonly CloudFlag[]] => [`${key.toUpperCase()} clusters`, names]);
  if (!cloud) owners.push(["a cloud's cluster id", [...SIGN_IN_FLAGS, 'endpoint']]);
  for (const [owner, names] of owners) {
    const given = names.find((name) => flags[name] !== undefined);
    if (given) throw new Error(`--${given.replaceAll(/[A-Z]/g, '-$&').toLowerCase()} is for ${owner}: remove it`);
  }
}

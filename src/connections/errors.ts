import { keyOf } from '../kube/resource.ts';
import { messageOf } from '../runtime/errors.ts';

/** A cluster, by its namespace and name in the hub. */
export interface ClusterRef {
  namespace: string;
  name: string;
}

/** The hub says that the cluster's Secret does not exist. A failed read is never this error. */
export class ClusterNotFoundError extends Error {
  override readonly name = 'ClusterNotFoundError';
  readonly cluster: ClusterRef;

  constructor(cluster: ClusterRef) {
    const key = keyOf(cluster);
    super(`no cluster ${key}, as the hub has no Secret ${key}-kubeconfig: check the name, and that it is Ready`);
    this.cluster = cluster;
  }
}

/** The cluster's kubeconfig cannot be had, the cluster does not answer, or it refuses the credential. See `cause`. */
export class ClusterConnectionError extends Error {
  override readonly name = 'ClusterConnectionError';
  readonly cluster: ClusterRef;

  constructor(cluster: ClusterRef, cause: unknown) {
    super(`cannot connect to cluster ${keyOf(cluster)}: ${messageOf(cause)}`, { cause });
    this.cluster = cluster;
  }
}

/** A cluster's etcd cannot be read. The message names the step that failed. */
export class EtcdError extends Error {
  override readonly name = 'EtcdError';
}

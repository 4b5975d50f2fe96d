export { ApiError, TransportError } from '../kube/errors.ts';
export type { KubeRequest } from '../kube/transport.ts';
export { ClusterConnections, type ConnectionsOptions, type Management } from './cluster-connections.ts';
export type { ApiServer, ClusterConnection } from './connection.ts';
export { ClusterConnectionError, ClusterNotFoundError, type ClusterRef, EtcdError } from './errors.ts';
export type { EtcdAlarm, EtcdMember, EtcdStatus } from './etcd.ts';
export type { Machine, MachineFilter, MachinePool, MachinePoolFilter } from './machines.ts';
export type { Node, NodeCache, NodeListener } from './nodes.ts';

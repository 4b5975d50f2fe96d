import { z } from 'zod';
import { objectMeta, type Resource, stringMap } from '../kube/resource.ts';

/** The fields that have no type here are there all the same. */
interface Open {
  [field: string]: unknown;
}

/** A Node as the server sends it, less `managedFields` and `status.images`, which are most of its bytes. Shared: do not change it. */
export interface Node {
  metadata: {
    name: string;
    /** Always empty. */
    namespace: string;
    uid: string;
    resourceVersion: string;
    generation?: number;
    creationTimestamp?: string;
    deletionTimestamp?: string;
    labels?: Record<string, string>;
    annotations?: Record<string, string>;
    finalizers?: string[];
    ownerReferences?: {
      apiVersion: string;
      kind: string;
      name: string;
      uid: string;
      controller?: boolean;
      blockOwnerDeletion?: boolean;
    }[];
  };
  spec: Open & {
    providerID?: string;
    unschedulable?: boolean;
    taints?: (Open & { key: string; value?: string; effect: string })[];
  };
  status: Open & {
    conditions?: (Open & { type: string; status: string; reason?: string })[];
    addresses?: { type: string; address: string }[];
    capacity?: Record<string, string>;
    allocatable?: Record<string, string>;
    nodeInfo?: Open & { kubeletVersion?: string };
  };
}

const text = z.string().optional();
const node = z.object({
  metadata: objectMeta,
  spec: z
    .looseObject({
      providerID: text,
      unschedulable: z.boolean().optional(),
      taints: z.array(z.looseObject({ key: z.string(), value: text, effect: z.string() })).optional(),
    })
    .default({}),
  status: z
    .looseObject({
      conditions: z.array(z.looseObject({ type: z.string(), status: z.string(), reason: text })).optional(),
      addresses: z.array(z.object({ type: z.string(), address: z.string() })).optional(),
      capacity: stringMap.optional(),
      allocatable: stringMap.optional(),
      nodeInfo: z.looseObject({ kubeletVersion: text }).optional(),
    })
    .transform((status) => {
      delete status.images;
      return status;
    })
    .default({}),
});
export const nodes: Resource<Node> = { apiVersion: 'v1', kind: 'Node', plural: 'nodes', schema: node };

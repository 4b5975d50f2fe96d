import { partitionOf } from '../../api/aws-partitions.ts';

export type CloudCluster =
  | { cloud: 'eks'; block: { region: string; accountId: string; name: string } }
  | { cloud: 'gke'; block: { project: string; location: string; name: string } }
  | { cloud: 'aks'; block: { subscriptionId: string; resourceGroup: string; name: string } };

const EKS_ARN = /^arn:([^:]+):eks:([^:]+):([^:]+):cluster\/([^/]+)$/;
const GKE_PATH =
  /^(?:(?:https:)?\/\/container\.googleapis\.com(?:\/v\w+)?)?\/?projects\/([^/]+)\/(?:locations|zones)\/([^/]+)\/clusters\/([^/]+)$/;
/** What gcloud calls the cluster's context. */
const GKE_CONTEXT = /^gke_([^_]+)_([^_]+)_([^_]+)$/;
const AZURE_ID =
  /^\/?subscriptions\/([^/]+)\/resourceGroups\/([^/]+)\/providers\/Microsoft\.ContainerService\/managedClusters\/([^/]+)$/i;

/** Reads a cluster's id as the clouds' consoles and tools print it. Undefined if it is of no known form. */
export function parseCloudId(text: string): CloudCluster | undefined {
  const id = text
    .trim()
    .replace(/^"(.*)"$/, '$1')
    .replace(/\/$/, '');
  const eks = EKS_ARN.exec(id);
  if (eks) {
    const [, partition, region = '', accountId = '', name = ''] = eks;
    const expected = partitionOf(region).name;
    if (partition !== expected) throw new Error(`${region} lies in the partition ${expected}, not in ${partition}`);
    return { cloud: 'eks', block: { region, accountId, name } };
  }
  const gke = GKE_PATH.exec(id) ?? GKE_CONTEXT.exec(id);
  if (gke) {
    const [, project = '', location = '', name = ''] = gke;
    return { cloud: 'gke', block: { project, location, name } };
  }
  const aks = AZURE_ID.exec(id);
  if (!aks) return undefined;
  const [, subscriptionId = '', resourceGroup = '', name = ''] = aks;
  return { cloud: 'aks', block: { subscriptionId, resourceGroup, name } };
}

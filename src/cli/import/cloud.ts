import { parseCloudId } from './cloud-id.ts';
import { BLOCK_FLAGS, type Found, type ImportFlags, refuseCloudFlags } from './source.ts';

export function fromCloud(id: string, flags: ImportFlags): Found {
  const parsed = parseCloudId(id);
  if (!parsed) {
    throw new Error(
      `${JSON.stringify(id)} is no cluster id: give arn:aws:eks:REGION:ACCOUNT:cluster/NAME, projects/PROJECT/locations/LOCATION/clusters/NAME or /subscriptions/ID/resourceGroups/GROUP/providers/Microsoft.ContainerService/managedClusters/NAME`,
    );
  }
  const { cloud, block } = parsed;
  refuseCloudFlags(flags, cloud);
  const further = Object.fromEntries(BLOCK_FLAGS[cloud].map((field) => [field, flags[field]]));
  const spec = { [cloud]: { ...block, ...further }, credentials: credentialsOf(flags), endpoint: flags.endpoint };
  return { name: block.name, spec };
}

function credentialsOf({ secret, serviceAccount, operatorIdentity }: ImportFlags): object {
  const [way, ...others] = [
    secret && { secretRef: { name: secret } },
    serviceAccount && { serviceAccountRef: { name: serviceAccount } },
    operatorIdentity && { operatorIdentity },
  ].flatMap((given) => given || []);
  if (way && others.length === 0) return way;
  throw new Error('say how to sign in, with exactly one of --secret, --service-account and --operator-identity');
}

const commercial = { name: 'aws', prefix: '', suffixes: ['amazonaws.com', 'api.aws'] };
const others = [
  { name: 'aws-cn', prefix: 'cn-', suffixes: ['amazonaws.com.cn', 'api.amazonwebservices.com.cn'] },
  { name: 'aws-us-gov', prefix: 'us-gov-', suffixes: ['amazonaws.com', 'api.aws'] },
  { name: 'aws-eusc', prefix: 'eusc-', suffixes: ['amazonaws.eu'] },
  { name: 'aws-iso', prefix: 'us-iso-', suffixes: ['c2s.ic.gov'] },
  { name: 'aws-iso-b', prefix: 'us-isob-', suffixes: ['sc2s.sgov.gov'] },
  { name: 'aws-iso-e', prefix: 'eu-isoe-', suffixes: ['cloud.adc-e.uk'] },
  { name: 'aws-iso-f', prefix: 'us-isof-', suffixes: ['csp.hci.ic.gov'] },
];

export const defaultRegion = 'eu-central-1';

export interface AwsEndpoint {
  service: string;
  region: string;
  partition: string;
}

export function partitionOf(region: string): { name: string; suffixes: string[] } {
  return others.find(({ prefix }) => region.startsWith(prefix)) ?? commercial;
}

/** Undefined for a name that AWS does not serve, such as a Chinese region under `amazonaws.com`. */
export function endpointAt(host: string): AwsEndpoint | undefined {
  if (host === 'sts.amazonaws.com') return { service: 'sts', region: 'us-east-1', partition: 'aws' };
  const [, service, region, suffix] =
    /^(?:fips\.)?(sts|eks)(?:-fips)?\.([a-z]+(?:-[a-z]+)+-\d+)\.(.+)$/.exec(host) ?? [];
  if (!service || !region || !suffix) return undefined;
  const { name, suffixes } = partitionOf(region);
  return suffixes.includes(suffix) ? { service, region, partition: name } : undefined;
}

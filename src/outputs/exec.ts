// How a consumer signs in to each cloud by itself.
import { OutputError } from './errors.ts';
import type { OutputPlan } from './plan.ts';

/** The version that all of these plugins speak. */
const apiVersion = 'client.authentication.k8s.io/v1beta1';

const AZURE_ENVIRONMENT = {
  AzurePublic: 'AzurePublicCloud',
  AzureChina: 'AzureChinaCloud',
  AzureUSGovernment: 'AzureUSGovernmentCloud',
};

/** A kubeconfig's `exec` stanza. */
export function execStanza(plan: OutputPlan): object {
  const { eks, aks } = plan.cluster.spec;
  const { roleArn, tenantId, clientId } = plan.spec.exec ?? {};
  const stanza = (command: string, args?: string[]): object => ({
    apiVersion,
    command,
    args,
    interactiveMode: 'Never',
  });
  if (eks) {
    const options = { region: eks.region, 'cluster-name': eks.name, 'role-arn': roleArn, output: 'json' };
    return stanza('aws', ['eks', 'get-token', ...flags(options)]);
  }
  if (aks) {
    const login = { login: 'workloadidentity', environment: AZURE_ENVIRONMENT[aks.cloud] };
    const ids = { 'server-id': entraServerId(plan), 'tenant-id': tenantId, 'client-id': clientId };
    return stanza('kubelogin', ['get-token', ...flags({ ...login, ...ids })]);
  }
  return { ...stanza('gke-gcloud-auth-plugin'), provideClusterInfo: true };
}

/** The same for Argo CD's `config`, by the helper that its image ships. */
export function argocdExecConfig(plan: OutputPlan): object {
  const { eks, aks } = plan.cluster.spec;
  const { roleArn, tenantId, clientId } = plan.spec.exec ?? {};
  if (eks) return { awsAuthConfig: { clusterName: eks.name, roleARN: roleArn } };
  const env = aks && {
    AAD_ENVIRONMENT_NAME: AZURE_ENVIRONMENT[aks.cloud],
    AAD_LOGIN_METHOD: 'workloadidentity',
    AAD_SERVER_APPLICATION_ID: entraServerId(plan),
    AZURE_CLIENT_ID: clientId,
    AZURE_TENANT_ID: tenantId,
  };
  return { execProviderConfig: { apiVersion, command: 'argocd-k8s-auth', args: [aks ? 'azure' : 'gcp'], env } };
}

function flags(options: Record<string, string | undefined>): string[] {
  return Object.entries(options).flatMap(([name, value]) => (value === undefined ? [] : [`--${name}`, value]));
}

function entraServerId({ facts }: OutputPlan): string {
  if (facts.signIn) return facts.signIn;
  throw new OutputError('WriteFailed', 'exec needs a cluster with Entra sign-in: enable that, or use serviceAccount');
}

import type { CloudProviders, ProviderEnvironment } from '../../src/api/provider.ts';
import { cloudProvider } from '../cloud/provider.ts';

export function createGkeProvider(env: ProviderEnvironment): CloudProviders['gke'] {
  return cloudProvider(env, {
    name: 'GKE',
    defaultIntervalMs: 60_000,
    load: async (calls) => new (await import('./gke.ts')).Gke(calls),
  });
}

import { API_VERSION } from '../../src/api/names.ts';
import type { Cluster } from '../sandbox/clouds/index.ts';
import type { Sandbox } from '../sandbox/index.ts';
import { whenReady } from './own-cluster.ts';

/** Registers an emulated cluster as `shop`, with its keys in a Secret. */
export async function register({ hub }: Sandbox, cluster: Cluster, namespace: string, spec = {}): Promise<void> {
  await hub.apply([
    { apiVersion: 'v1', kind: 'Secret', metadata: { namespace, name: 'cloud' }, stringData: cluster.secretData },
    {
      apiVersion: API_VERSION,
      kind: 'ExternalCluster',
      metadata: { namespace, name: 'shop' },
      spec: { ...cluster.spec, credentials: { secretRef: { name: 'cloud' } }, ...spec },
    },
  ]);
}

/** The same in a new namespace, and waits until it is Ready. */
export async function registerReady(sandbox: Sandbox, cluster: Cluster, spec = {}) {
  const namespace = await sandbox.namespace();
  const key = `${namespace}/shop`;
  await register(sandbox, cluster, namespace, spec);
  await whenReady(sandbox.hub, key);
  return { namespace, key };
}

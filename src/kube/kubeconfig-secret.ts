import { KubeconfigError } from './kubeconfig-document.ts';

/** Those of Cluster API, Flux, Gardener and vcluster. */
const USUAL_KEYS = ['value', 'value.yaml', 'kubeconfig', 'config'];

/** Finds the kubeconfig among a Secret's values: under the key asked for, else a usual one, else the only one. */
export function pickKubeconfig(data: Readonly<Record<string, string>>, asked?: string): { key: string; text: string } {
  const values = new Map(Object.entries(data));
  const onlyKey = values.size === 1 ? [...values.keys()] : [];
  for (const key of asked === undefined ? [...USUAL_KEYS, ...onlyKey] : [asked]) {
    const text = values.get(key);
    if (text !== undefined) return { key, text };
  }
  throw new KubeconfigError(
    asked === undefined
      ? `it has none of the keys ${USUAL_KEYS.join(', ')}: put the kubeconfig under one of them, or name its key`
      : `it has no key ${asked}: put the kubeconfig there, or name the key that holds it`,
  );
}

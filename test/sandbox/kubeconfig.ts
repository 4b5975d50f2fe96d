import { stringify } from 'yaml';
import type { KeyPair } from './pki.ts';

export type Login = KeyPair | { token: string } | { tokenFile: string } | Record<string, never>;

const base64 = (text: string) => Buffer.from(text).toString('base64');

/** A kubeconfig with one cluster, one user and one context. */
export function renderKubeconfig(server: { url: string; ca: string }, login: Login, namespace?: string): string {
  const name = 'sandbox';
  const user =
    'cert' in login ? { 'client-certificate-data': base64(login.cert), 'client-key-data': base64(login.key) } : login;
  return stringify({
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name, cluster: { server: server.url, 'certificate-authority-data': base64(server.ca) } }],
    users: [{ name, user }],
    contexts: [{ name, context: { cluster: name, user: name, namespace } }],
    'current-context': name,
  });
}

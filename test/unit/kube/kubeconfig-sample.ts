import { stringify } from 'yaml';
import { authority } from './loopback.ts';

export const SERVER = 'https://127.0.0.1:6443';

/** A kubeconfig of one context, called `main`. An undefined field is left out. */
export function sample(cluster: object = {}, user: object = {}, rest: object = {}): string {
  return stringify(
    {
      apiVersion: 'v1',
      kind: 'Config',
      clusters: [
        { name: 'main', cluster: { server: SERVER, 'certificate-authority-data': btoa(authority.cert), ...cluster } },
      ],
      users: [{ name: 'main', user: { token: 'hunter2', ...user } }],
      contexts: [{ name: 'main', context: { cluster: 'main', user: 'main' } }],
      'current-context': 'main',
      ...rest,
    },
    { lineWidth: 0 },
  );
}

export function certificateFields({ cert, key }: { cert: string; key: string }): object {
  return { 'client-certificate-data': btoa(cert), 'client-key-data': btoa(key) };
}

/** An unsigned JWT. */
export function jwt(claims: object): string {
  return `e30.${Buffer.from(JSON.stringify(claims)).toString('base64url')}.c2ln`;
}

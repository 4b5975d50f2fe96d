import { createServer } from 'node:http';
import { createSecureServer } from 'node:http2';
import { connect } from 'node:net';
import { pipeline } from 'node:stream';
import { createSecureContext, type SecureContext } from 'node:tls';
import type { Authority } from '../pki.ts';
import { Recent } from './calls.ts';
import { type Handler, Listener, respond } from './wire.ts';
import type { World } from './world.ts';

export interface Tunnel {
  /** `host:port`, as the client asked. */
  target: string;
  accepted: boolean;
  /** The Proxy-Authorization header. */
  authorization: string | undefined;
}

export interface Proxy {
  url: string;
  /** The last 10,000 or more, refused ones included. */
  tunnels(): Tunnel[];
}

/** One TLS server for every name that has a handler, speaking HTTP/2 and HTTP/1.1. Gives its port. */
export async function startFront(
  world: World,
  authority: Authority,
  handlerFor: (host: string) => Handler | undefined,
): Promise<number> {
  const contexts = new Map<string, Promise<SecureContext>>();
  const issue = async (name: string) => createSecureContext(await authority.issueServer([name]));
  const server = createSecureServer({
    ...(await authority.issueServer(['127.0.0.1'])),
    allowHTTP1: true,
    SNICallback(host, done) {
      const name = host.endsWith('.gke.goog') ? host.replace(/^[^.]+/, '*') : host;
      const context = contexts.get(name) ?? issue(name);
      contexts.set(name, context);
      context.then((value) => done(null, value), done);
    },
  });
  const dispatch: Handler = (request) => handlerFor(request.url.hostname)?.(request) ?? { status: 421 };
  server.on('request', (request, response) => respond(dispatch, request, response));
  return world.listen(new Listener(server));
}

/** A CONNECT proxy that can only ever dial 127.0.0.1: `portFor` says where a target leads, if anywhere. */
export async function startProxy(
  world: World,
  portFor: (host: string, port: number) => number | undefined,
): Promise<Proxy> {
  const tunnels = new Recent<Tunnel>(10_000);
  const server = createServer((request, response) => {
    tunnels.add({ target: request.url ?? '', accepted: false, authorization: request.headers['proxy-authorization'] });
    response.writeHead(405, { allow: 'CONNECT' }).end();
  });
  server.on('connect', ({ url: target = '', headers }, client, head) => {
    const [, host = '', askedPort] = /^(.+):(\d+)$/.exec(target.toLowerCase()) ?? [];
    const port = portFor(host, Number(askedPort));
    tunnels.add({ target, accepted: port !== undefined, authorization: headers['proxy-authorization'] });
    if (port === undefined) return void client.end('HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n');

    const upstream = connect({ host: '127.0.0.1', port, noDelay: true });
    const failed = () => client.end('HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\n\r\n');
    client.once('close', () => upstream.destroy());
    upstream.once('error', failed).once('connect', () => {
      client.write('HTTP/1.1 200 Connection established\r\n\r\n');
      upstream.off('error', failed).write(head);
      pipeline(client, upstream, client, () => {});
    });
  });
  return { url: `http://127.0.0.1:${await world.listen(new Listener(server))}`, tunnels: () => tunnels.list() };
}

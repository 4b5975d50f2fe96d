import tls from 'node:tls';
import { setFlagsFromString } from 'node:v8';

const SEMI_SPACE = '--max-semi-space-size';
/** Those with a star get a key share. The first two are what an API server prefers. */
const TLS_GROUPS = '?*X25519MLKEM768:?*X25519:P-256:P-384:P-521:?SecP384r1MLKEM1024';

/**
 * Node's defaults suit a busy web server, not a process that holds thousands of quiet sockets. This may replace the
 * process by another Node with the same id, so call it before anything is opened. What the user has set wins.
 */
export function tuneNode(): void {
  const { execPath, execArgv, argv, env } = process;
  const given = [...execArgv, env.NODE_OPTIONS].join(' ').replaceAll('_', '-');
  // These two are read only at the start. The young generation would grow to 128 MiB, and two names that are slow to
  // resolve would hold up every other look-up.
  const flags = given.includes(SEMI_SPACE) ? [] : [`${SEMI_SPACE}=4`];
  const isTuned = flags.length === 0 && env.UV_THREADPOOL_SIZE !== undefined;
  if (!isTuned && process.platform !== 'win32' && !Object.hasOwn(process, 'permission')) {
    process.execve?.(execPath, [execPath, ...flags, ...execArgv, ...argv.slice(1)], {
      UV_THREADPOOL_SIZE: '64',
      ...env,
    });
  }
  // The heap would grow up to fourfold between collections.
  if (!given.includes('--heap-growing-percent')) setFlagsFromString('--heap-growing-percent=50');
  // Optimising undici's HTTP parser takes 16 MiB, and gains nothing on replies as short as ours.
  setFlagsFromString('--no-wasm-dynamic-tiering --no-wasm-tier-up');
  // Each TLS socket keeps a few bytes of a pooled buffer, and with them the whole 64 KiB.
  Buffer.poolSize = 1024;
  // Node's second key share is for P-384, which is two fifths of a handshake's work. The stars need OpenSSL 3.5.
  if (process.versions.openssl.localeCompare('3.5', 'en', { numeric: true }) >= 0) tls.DEFAULT_ECDH_CURVE = TLS_GROUPS;
}

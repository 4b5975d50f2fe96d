import { createHash, createHmac } from 'node:crypto';
import type { Request } from '../wire.ts';

/** A Signature Version 4, from a request's headers or from a presigned query. */
export interface Signature {
  accessKeyId: string;
  sessionToken: string | undefined;
  region: string;
  service: string;
  signedHeaders: string[];
  /** Epoch milliseconds. */
  signedAt: number;
  madeWith(secretAccessKey: string): boolean;
}

const algorithm = 'AWS4-HMAC-SHA256';

const sha256 = (data: string | Buffer) => createHash('sha256').update(data).digest('hex');
const hmac = (key: string | Buffer, text: string) => createHmac('sha256', key).update(text).digest();
const encode = (text: string) =>
  encodeURIComponent(text).replace(/[!'()*]/g, (char) => `%${char.charCodeAt(0).toString(16).toUpperCase()}`);

function fields({ url: { searchParams }, headers }: Request): (string | undefined)[] {
  if (searchParams.has('X-Amz-Signature')) {
    const names = ['Algorithm', 'Credential', 'SignedHeaders', 'Signature', 'Date', 'Security-Token'];
    return names.map((name) => searchParams.get(`X-Amz-${name}`) ?? undefined);
  }
  const parts = /^(\S+) Credential=([^,]+), ?SignedHeaders=([^,]+), ?Signature=(\w+)$/.exec(
    headers.authorization ?? '',
  );
  return parts
    ? [...parts.slice(1), headers['x-amz-date']?.toString(), headers['x-amz-security-token']?.toString()]
    : [];
}

function canonicalRequest({ method, url, headers, body }: Request, signedHeaders: string[]): string {
  const query = [...url.searchParams]
    .filter(([name]) => name !== 'X-Amz-Signature')
    // NUL sorts before every encoded character, which orders the pairs by name and then by value.
    .map(([name, value]) => `${encode(name)}\0${encode(value)}`)
    .sort()
    .map((pair) => pair.replace('\0', '='));
  return [
    method,
    // Every service but S3 encodes the path a second time.
    url.pathname.split('/').map(encode).join('/'),
    query.join('&'),
    ...signedHeaders.map(
      (name) =>
        `${name}:${String(headers[name] ?? '')
          .trim()
          .replace(/ +/g, ' ')}`,
    ),
    '',
    signedHeaders.join(';'),
    sha256(body),
  ].join('\n');
}

/** Undefined if the request is unsigned or its signature is incomplete. */
export function readSignature(request: Request): Signature | undefined {
  const [usedAlgorithm, credential = '', headerList = '', signature, date = '', sessionToken] = fields(request);
  const [accessKeyId = '', day, region = '', service = ''] = credential.split('/');
  const scope = [date.slice(0, 8), region, service, 'aws4_request'];
  const signedHeaders = headerList.split(';');
  const signedAt = Date.parse(date.replace(/^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)Z$/, '$1-$2-$3T$4:$5:$6Z'));
  if (usedAlgorithm !== algorithm || day !== scope[0] || !signedHeaders.includes('host') || !signedAt) return undefined;
  return {
    accessKeyId,
    sessionToken,
    region,
    service,
    signedHeaders,
    signedAt,
    madeWith(secret) {
      const key = scope.reduce<string | Buffer>(hmac, `AWS4${secret}`);
      const text = [algorithm, date, scope.join('/'), sha256(canonicalRequest(request, signedHeaders))].join('\n');
      return hmac(key, text).toString('hex') === signature;
    },
  };
}

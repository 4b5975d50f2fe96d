import type { Dispatcher } from 'undici';
import { ReplyTooLongError } from './errors.ts';

export interface Reply {
  status: number;
  retryAfter: string | string[] | undefined;
  /** Less the lines that were handed over. */
  text: string;
}

const NEWLINE = 0x0a;

/**
 * Sends one request and reads its reply, keeping at most `maxBytes`. With `onLine`, a successful reply is handed over
 * line by line. A probe is little more than this, so it goes without the streams of undici's `request`.
 */
export function readReply(
  socket: Dispatcher,
  request: Dispatcher.DispatchOptions,
  maxBytes: number,
  onLine?: (line: string) => void,
): Promise<Reply> {
  let head: Omit<Reply, 'text'> = { status: 0, retryAfter: undefined };
  let kept: Buffer[] = [];
  let size = 0;
  const take = (chunk: Buffer): void => {
    let rest = chunk;
    for (let end; onLine && head.status < 300 && (end = rest.indexOf(NEWLINE)) !== -1;) {
      onLine(Buffer.concat([...kept, rest.subarray(0, end)]).toString());
      [kept, size, rest] = [[], 0, rest.subarray(end + 1)];
    }
    kept.push(rest);
    if ((size += rest.length) > maxBytes) throw new ReplyTooLongError(maxBytes);
  };
  return new Promise((resolve, reject) => {
    socket.dispatch(request, {
      onRequestStart() {},
      onResponseStart: (_, status, headers) => void (head = { status, retryAfter: headers['retry-after'] }),
      onResponseData(controller, chunk) {
        try {
          take(chunk);
        } catch (error) {
          reject(error);
          controller.abort(new Error('given up'));
        }
      },
      onResponseEnd: () => resolve({ ...head, text: Buffer.concat(kept).toString() }),
      onResponseError: (_, error) => reject(error),
    });
  });
}

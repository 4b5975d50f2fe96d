import { z } from 'zod';
import { acceptAs, type KubeClient, type ListScope } from './client.ts';
import { ApiError, TransportError } from './errors.ts';
import { parseJson } from './json.ts';
import { pathOf, type Resource } from './resource.ts';

/** The server ends each watch after this long. One that it has not ended a little later went silent on the way. */
const WATCH_SECONDS = 20;
const GRACE_MS = 5000;

const event = z.union([
  z.object({
    type: z.enum(['ADDED', 'MODIFIED', 'DELETED', 'BOOKMARK']),
    object: z.looseObject({ metadata: z.looseObject({ resourceVersion: z.string() }) }),
  }),
  z.object({ type: z.literal('ERROR'), object: z.object({ code: z.number() }) }),
]);

export type WatchEvent = Exclude<z.infer<typeof event>, { type: 'ERROR' }>;

/** One watch request, from just after `resourceVersion`. A version that is too old gives an `ApiError` of 410. */
export function watch(
  client: KubeClient,
  resource: Resource<unknown>,
  { namespace, signal, ...query }: ListScope & { resourceVersion: string },
  onEvent: (event: WatchEvent) => void,
): Promise<void> {
  const path = pathOf(resource, { namespace });
  const request = {
    path,
    query: { ...query, watch: true, allowWatchBookmarks: true, timeoutSeconds: WATCH_SECONDS },
    headers: resource.metadataOnly ? acceptAs('PartialObjectMetadata') : {},
    timeoutMs: WATCH_SECONDS * 1000 + GRACE_MS,
    signal,
  };
  return client.stream(request, (line) => {
    const parsed = parseJson(event, line);
    if (!parsed) throw new TransportError('ConnectionFailed', `the watch of ${path} sent something that is no event`);
    if (parsed.type === 'ERROR')
      throw new ApiError(`the watch of ${path} ended with ${parsed.object.code}`, parsed.object.code);
    onEvent(parsed);
  });
}

import { z } from 'zod';
import { type BackoffPolicy, backoffDelay } from '../runtime/backoff.ts';
import { type Clock, sleep } from '../runtime/clock.ts';
import type { KubeClient, ListScope } from './client.ts';
import { hasStatus } from './errors.ts';
import { keyOf, type Resource, type Stored } from './resource.ts';
import type { Store } from './store.ts';
import { watch } from './watch.ts';

export interface InformerOptions<T extends Stored> extends ListScope {
  client: KubeClient;
  clock: Clock;
  resource: Resource<T>;
  /** Informers of different namespaces may fill one store. */
  store: Store<T>;
  /** The informer runs until this aborts. */
  signal: AbortSignal;
  /** Told of each failed attempt, which is then repeated, and of each object that does not fit the schema. */
  onError: (error: unknown) => void;
}

const RETRY: BackoffPolicy = { firstMs: 200, maxMs: 5000 };
/** A watch that ends sooner than this was cut short, and the next one waits. */
const HEALTHY_WATCH_MS = 1000;

const named = z.object({ metadata: z.object({ name: z.string(), namespace: z.string().optional() }) });

/**
 * Keeps a store equal to the server: lists, then watches, through any error.
 * Resolves when the first list is in the store, or when the signal aborts.
 */
export function startInformer<T extends Stored>(options: InformerOptions<T>): Promise<void> {
  return new Promise((resolve) => void follow(options, resolve).then(resolve));
}

async function follow<T extends Stored>(options: InformerOptions<T>, onListed: () => void): Promise<void> {
  const { client, clock, resource, store, onError, ...scope } = options;
  const read = (item: unknown): T | undefined => {
    const { data, error } = resource.schema.safeParse(item);
    if (error) onError(unreadable(resource, item, error));
    return data;
  };

  let resourceVersion: string | undefined;
  let failures = 0;
  while (!scope.signal.aborted) {
    const started = clock.monotonic();
    try {
      if (resourceVersion === undefined) {
        const objects: T[] = [];
        let listedAt = '';
        for await (const page of client.pages(resource, scope)) {
          objects.push(...(page.items ?? []).flatMap((item) => read(item) ?? []));
          listedAt = page.metadata.resourceVersion;
        }
        store.replace(objects, scope.namespace);
        resourceVersion = listedAt;
        onListed();
      }
      await watch(client, resource, { ...scope, resourceVersion }, ({ type, object }) => {
        const parsed = type === 'BOOKMARK' ? undefined : read(object);
        if (parsed) store.observe(parsed, type === 'DELETED');
        resourceVersion = object.metadata.resourceVersion;
      });
    } catch (error) {
      if (scope.signal.aborted) return;
      // 410: our version is too old. 504: it is too new, as after a restore or at another cluster.
      if (hasStatus(error, 410, 504)) resourceVersion = undefined;
      else onError(error);
    }
    failures = clock.monotonic() - started < HEALTHY_WATCH_MS ? failures + 1 : 0;
    if (failures > 0) await sleep(clock, backoffDelay(RETRY, failures), scope.signal);
  }
}

function unreadable(resource: Resource<unknown>, item: unknown, error: z.ZodError): Error {
  const ref = named.safeParse(item).data?.metadata;
  const fields = error.issues.map((issue) => issue.path.join('.')).join(', ');
  return new Error(`${resource.kind} ${ref ? keyOf(ref) : 'without a name'} is skipped: cannot read ${fields}`);
}

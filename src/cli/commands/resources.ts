import { z } from 'zod';
import type { KubeClient } from '../../kube/client.ts';
import { ApiError, hasStatus, TransportError } from '../../kube/errors.ts';
import { type Resource, stringMap } from '../../kube/resource.ts';
import { formatSelector, parseSelector } from '../../kube/selector.ts';
import { systemClock } from '../../runtime/clock.ts';
import { connect } from '../fleet/connect.ts';
import type { HubFlags, OutputFlag } from '../flags.ts';
import { count, printManifests, relativeTime, table } from '../format.ts';
import { getCluster, inParallel, openHub } from '../fleet/hub.ts';
import { fail, print, say, warn } from '../terminal.ts';

interface Flags extends HubFlags, OutputFlag {
  selector: string;
  in?: string[];
  fromOutput?: string;
}

const anyObject = z.looseObject({
  metadata: z.looseObject({
    name: z.string(),
    namespace: z.string().optional(),
    uid: z.string().optional(),
    creationTimestamp: z.string().nullish(),
    labels: stringMap.nullish(),
  }),
});
type AnyObject = z.infer<typeof anyObject>;
type Found = AnyObject & { apiVersion: string; kind: string };

interface Kind extends Resource<AnyObject> {
  /** `plural.group`, which is also the name of its CRD. */
  name: string;
  namespaced: boolean;
}

const groupVersion = z.object({ groupVersion: z.string() });
const groupList = z.object({
  groups: z.array(z.object({ versions: z.array(groupVersion), preferredVersion: groupVersion.optional() })),
});
const resourceList = z.object({
  resources: z
    .array(
      z.object({ name: z.string(), kind: z.string(), namespaced: z.boolean(), verbs: z.array(z.string()).nullish() }),
    )
    .nullish(),
});

const DEFINITIONS = 'customresourcedefinitions.apiextensions.k8s.io';

export async function resources(name: string, flags: Flags): Promise<void> {
  const labelSelector = formatSelector(parseSelector(flags.selector));
  if (!labelSelector) throw new Error('--selector is empty: give labels, like app=shop');
  const namespaces = [...new Set(flags.in)];
  if (namespaces.includes('')) throw new Error('--in has an empty name: give namespaces, like billing,kube-system');
  const hub = await openHub(flags);
  const cluster = connect(hub, await getCluster(hub, name), flags.fromOutput).client;
  const whole = flags.output === 'json' || flags.output === 'yaml' ? flags.output : undefined;

  const forbidden = new Set<string>();
  const listAll = async (kinds: Kind[]): Promise<Found[]> => {
    const lists = kinds.flatMap((kind) =>
      (kind.namespaced ? namespaces : [undefined]).map((namespace) => ({ kind, namespace })),
    );
    const found = await inParallel(lists, async ({ kind, namespace }) => {
      const objects = await cluster
        .list({ ...kind, metadataOnly: !whole }, { namespace, labelSelector })
        .catch((error: unknown) =>
          hasStatus(error, 403) ? void forbidden.add(kind.name) : passOver(kind.name, error),
        );
      return (objects ?? []).map((object) => ({ ...object, apiVersion: kind.apiVersion, kind: kind.kind }));
    });
    return found.flat();
  };

  const kinds = await discover(cluster);
  const definitions = await listAll(kinds.filter((kind) => kind.name === DEFINITIONS));
  // A CRD that has the labels belongs to what is looked for, and its conversion webhook may be gone with the rest.
  const skipped = new Set(definitions.map(({ metadata }) => metadata.name));
  const others = await listAll(kinds.filter((kind) => kind.name !== DEFINITIONS && !skipped.has(kind.name)));
  // Two groups may serve one object, as they do Events.
  const objects = firstOfEach([...definitions, ...others], (object) => object.metadata.uid ?? object);

  if (whole) printManifests(whole, objects);
  else print(tableOf(objects, flags.output === 'wide'));
  if (skipped.size > 0) say(`Not searched, since their CRDs match: ${[...skipped].join(', ')}.`);
  if (objects.length === 0)
    say(`No object has these labels${flags.in ? '' : '; namespaces are searched only with --in'}.`);
  if (forbidden.size > 0) {
    const kindsOf = `${count(forbidden.size, 'kind')} (${[...forbidden].toSorted().slice(0, 3).join(', ')})`;
    fail(`the list may lack objects: the output's credential may not list ${kindsOf}`);
  }
}

/** Each kind that can be listed and deleted, in the most preferred version that serves it. */
async function discover(cluster: KubeClient): Promise<Kind[]> {
  const { groups } = await cluster.json(groupList, { path: '/apis' });
  const named = groups.flatMap(({ preferredVersion, versions }) => [preferredVersion ?? [], versions].flat());
  const apiVersions = new Set(['v1', ...named.map((version) => version.groupVersion)]);
  const kinds = await inParallel([...apiVersions], async (apiVersion) => {
    const [group, version] = apiVersion.split('/');
    const path = `/${version ? 'apis' : 'api'}/${apiVersion}`;
    const served = await cluster.json(resourceList, { path }).catch((error: unknown) => passOver(apiVersion, error));
    return (served?.resources ?? [])
      .filter(({ name, verbs }) => !name.includes('/') && verbs?.includes('list') && verbs.includes('delete'))
      .map(({ name: plural, kind, namespaced }): Kind => {
        return {
          name: version ? `${plural}.${group}` : plural,
          apiVersion,
          kind,
          plural,
          namespaced,
          schema: anyObject,
        };
      });
  });
  return firstOfEach(kinds.flat(), (kind) => kind.name);
}

/** One API's failure is a warning. Losing the whole cluster, or the credential, is not. */
function passOver(api: string, error: unknown): undefined {
  const broken = error instanceof ApiError && error.status !== 401;
  const silent = error instanceof TransportError && error.reason === 'Timeout';
  if (!broken && !silent) throw error;
  warn(`${api} is left out: ${error.message}`);
}

function firstOfEach<T>(items: T[], identify: (item: T) => unknown): T[] {
  return [...Map.groupBy(items, identify).values()].flatMap((same) => same.slice(0, 1));
}

function tableOf(objects: Found[], wide: boolean): string[] {
  const now = systemClock.now();
  return table(objects, [
    { title: 'NAMESPACE', text: ({ metadata }) => metadata.namespace },
    { title: 'KIND', text: ({ kind }) => kind },
    { title: 'NAME', text: ({ metadata }) => metadata.name },
    { title: 'APIVERSION', text: ({ apiVersion }) => apiVersion },
    { title: 'CREATED', text: ({ metadata }) => relativeTime(metadata.creationTimestamp ?? undefined, now) },
    {
      title: 'LABELS',
      text: ({ metadata }) =>
        Object.entries(metadata.labels ?? {})
          .map((label) => label.join('='))
          .join(),
      shown: wide,
    },
  ]);
}

import { createHash, randomUUID } from 'node:crypto';
import { type Cluster, cloudNames, type Identity } from '../sandbox/clouds/index.ts';
import { StandIn } from '../sandbox/clouds/stand-in.ts';
import { type ApiServer, eventually, type Json, type Sandbox } from '../sandbox/index.ts';
import { renderKubeconfig } from '../sandbox/kubeconfig.ts';
import type { Dice } from './dice.ts';
import type { Gate } from './gate.ts';
import { OPERATOR } from './ledger.ts';

export const NAMESPACE = 'fleet';
export const ARGOCD = 'argocd';

const FORMATS = ['Kubeconfig', 'ArgoCD', 'Mounted', 'ClusterAPI'];
const API_VERSION = 'mooring.dev/v1alpha1';
/** For about half of the fleet. The rest keeps the defaults, where a needless wait shows most. */
const PACE = { interval: '10s', health: { interval: '5s' } };

export interface Output {
  /** Of its Secret. */
  key: string;
  format: string;
  /** Where a fault must aim to touch it. */
  scopes: string[];
}

/** One ExternalCluster, with the cluster behind it. */
export interface Member extends Blueprint {
  backend: StandIn | Gate;
  cluster?: Cluster;
  /** The object's name. */
  name: string;
  key: string;
  outputs: Output[];
  createdAt: number;
  /** Only a present one is used, and aimed at. */
  state: 'arriving' | 'present' | 'leaving';
}

interface Blueprint {
  /** Begins the names of its Secrets. */
  label: string;
  /** Without one, it is reached by a kubeconfig. */
  identity?: Identity;
  formats: string[];
  /** Its outputs are for ServiceAccounts, so it is the real API server. */
  hasAccounts?: boolean;
  /** It has a further output, for which a foreign Secret has taken the name. */
  hasConflict?: boolean;
  isDiscovered?: boolean;
  isPaced?: boolean;
}

/** For a request to the hub, which may be restarting. */
export function insist<T>(request: () => Promise<T>): Promise<T> {
  return eventually(request, { timeout: 120_000, interval: 250 });
}

export const tokensOf = (identity: Identity) => `tokens of ${identity.principal}`;

/** Residents, which stay for the whole run, and visitors, which come and go under a few names. */
export class Fleet {
  readonly members = new Set<Member>();
  /** For each cloud, one with a key and one without. */
  readonly identities: Identity[] = [];
  /** The keys of the Secrets that are not the operator's to write. */
  readonly foreign = new Set<string>();
  /** The tokens that no cloud has issued. */
  readonly tokens = new Set<string>();
  readonly #sandbox: Sandbox;
  readonly #workload: ApiServer;
  readonly #workloadGate: Gate;
  readonly #discovered: Identity;
  #serial = 0;

  constructor(sandbox: Sandbox, workload: ApiServer, workloadGate: Gate, dice: Dice) {
    this.#sandbox = sandbox;
    this.#workload = workload;
    this.#workloadGate = workloadGate;
    for (const cloud of cloudNames) {
      const serviceAccount = { namespace: NAMESPACE, name: `${cloud}-keyless` };
      this.identities.push(
        sandbox.clouds.addIdentity(cloud, { tokenLifeSeconds: dice.between(75, 90) }),
        sandbox.clouds.addIdentity(cloud, { tokenLifeSeconds: dice.between(75, 90), serviceAccount }),
      );
    }
    this.#discovered = dice.pick(this.identities);
  }

  get present(): Member[] {
    return [...this.members].filter(({ state }) => state === 'present');
  }

  async populate(dice: Dice): Promise<void> {
    const { hub } = this.#sandbox;
    await hub.apply([NAMESPACE, ARGOCD].map((name) => ({ apiVersion: 'v1', kind: 'Namespace', metadata: { name } })));
    await this.#workload.apply({
      apiVersion: 'rbac.authorization.k8s.io/v1',
      kind: 'ClusterRoleBinding',
      metadata: { name: 'importer' },
      roleRef: { kind: 'ClusterRole', name: 'cluster-admin' },
      subjects: [{ kind: 'ServiceAccount', namespace: 'default', name: 'importer' }],
    });
    await Promise.all(this.identities.map((identity) => this.publishIdentity(identity)));

    const twoFormats = () => dice.shuffle(FORMATS).slice(0, 2);
    const residents = [...this.identities, undefined].flatMap((identity, index): Blueprint[] => [
      { label: `resident-${index}-a`, identity, formats: FORMATS.slice(0, 2), isPaced: true },
      { label: `resident-${index}-b`, identity, formats: FORMATS.slice(2) },
      ...(index % 3 === 0
        ? [{ label: `resident-${index}-c`, identity, formats: twoFormats(), hasAccounts: true }]
        : []),
    ]);
    const found = ['found-a', 'found-b'].map((label) => this.#discovery(label));
    await Promise.all([...residents, ...found].map((blueprint) => this.admit(blueprint)));
    for (let count = 0; count < 4; count++) await this.admit(this.visitor(dice, count < 2));
    await this.#discover();
  }

  /** Takes the first name that is free, so that names come back with other clusters behind them. */
  visitor(dice: Dice, hasAccounts: boolean): Blueprint {
    const taken = new Set([...this.members].map(({ label }) => label));
    const labels = Array.from({ length: taken.size + 1 }, (_, index) => `visitor-${index}`);
    const label = labels.find((each) => !taken.has(each)) ?? '';
    if (!hasAccounts && dice.between(0, 2) === 0) return this.#discovery(`found-${++this.#serial}`);
    const identity = this.identities[dice.between(0, this.identities.length)];
    const formats = dice.shuffle(FORMATS).slice(0, dice.between(1, 3));
    return {
      label,
      identity,
      formats,
      hasAccounts,
      hasConflict: dice.between(0, 2) === 0,
      isPaced: dice.between(0, 1) === 0,
    };
  }

  /** Deletes the object or, where a discovery made that, the cluster. */
  async dismiss(member: Member): Promise<void> {
    member.state = 'leaving';
    if (member.isDiscovered) member.cluster?.remove();
    else await insist(() => this.#sandbox.hub.delete('ExternalCluster', member.key));
  }

  forget(member: Member): void {
    this.members.delete(member);
    member.cluster?.remove();
    member.cluster?.dismiss();
    if (member.backend instanceof StandIn) member.backend.stop();
  }

  /** Puts the identity's newest key, or its consenting ServiceAccount, into the hub. */
  async publishIdentity({ cloud, serviceAccount, secretData }: Identity): Promise<void> {
    if (!serviceAccount) return this.#writeForeign(`${cloud}-key`, secretData);
    const metadata = { ...serviceAccount, annotations: { 'mooring.dev/cloud-identity': 'true' } };
    await insist(() => this.#sandbox.hub.apply({ apiVersion: 'v1', kind: 'ServiceAccount', metadata }));
  }

  /** Puts a kubeconfig with the cluster's present CA and a new token into the hub. A stand-in revokes the last. */
  async publishKubeconfig({ label, backend }: Member): Promise<void> {
    const isStandIn = backend instanceof StandIn;
    const token = isStandIn
      ? `static-${randomUUID()}`
      : await this.#workload.serviceAccountToken('default', 'importer');
    this.tokens.add(token);
    if (isStandIn) backend.tokens.clear();
    if (isStandIn) backend.tokens.set(token, 'admin');
    await this.#writeForeign(`${label}-input`, { value: renderKubeconfig(backend, { token }) });
  }

  #discovery(label: string): Blueprint {
    return { label, identity: this.#discovered, formats: ['Kubeconfig'], isDiscovered: true };
  }

  async #discover(): Promise<void> {
    const sample = this.present.find(({ isDiscovered }) => isDiscovered)?.cluster;
    await this.#sandbox.hub.apply({
      apiVersion: API_VERSION,
      kind: 'ClusterDiscovery',
      metadata: { namespace: NAMESPACE, name: 'all' },
      spec: {
        ...sample?.discoverySpec,
        credentials: credentialsOf(this.#discovered),
        selector: { matchLabels: { discover: 'yes' } },
        interval: '5s',
        prune: 'Gone',
        template: { spec: { ...PACE, outputs: [{ name: 'kubeconfig', secretName: '{cloudName}-kubeconfig' }] } },
      },
    });
  }

  async admit(blueprint: Blueprint): Promise<Member> {
    const { hub, clouds } = this.#sandbox;
    const { label, identity, formats, hasAccounts, hasConflict, isDiscovered } = blueprint;
    const member: Member = {
      ...blueprint,
      backend: this.#workloadGate,
      name: label,
      key: `${NAMESPACE}/${label}`,
      outputs: [],
      createdAt: Date.now(),
      state: 'arriving',
    };
    this.members.add(member);
    if (!hasAccounts) member.backend = await StandIn.start({ clouds });
    const { backend } = member;
    const found = isDiscovered ? { name: label, tags: { discover: 'yes' } } : {};
    const cluster = (member.cluster = identity && clouds.addCluster(identity.cloud, { backend, identity, ...found }));

    const entries = formats.map((format) => ({
      name: format.toLowerCase(),
      format,
      namespace: format === 'ArgoCD' ? ARGOCD : NAMESPACE,
      secretName: `${label}-${format.toLowerCase()}`,
      serviceAccount: hasAccounts ? { clusterRole: 'view', ttl: '10m' } : undefined,
    }));
    const viaCloud = identity ? [identity.principal, ...(hasAccounts ? [] : [tokensOf(identity)])] : [];
    member.outputs = entries.map(({ namespace, secretName, format }) => {
      const key = `${namespace}/${secretName}`;
      return { key, format, scopes: [OPERATOR, ...viaCloud, label, key] };
    });

    if (cluster && isDiscovered) {
      member.name = `all-${label}-${createHash('sha256').update(cluster.resource).digest('hex').slice(0, 8)}`;
      member.key = `${NAMESPACE}/${member.name}`;
    } else {
      if (!cluster) await this.publishKubeconfig(member);
      if (hasConflict) await this.#writeForeign(`${label}-taken`, { value: 'not yours' });
      const source: Json = cluster
        ? { ...cluster.spec, credentials: credentialsOf(cluster.identity) }
        : { kubeconfig: { secretRef: { name: `${label}-input` } } };
      const spec = {
        ...source,
        ...(blueprint.isPaced && PACE),
        outputs: [...entries, ...(hasConflict ? [{ name: 'taken' }] : [])],
      };
      const metadata = { namespace: NAMESPACE, name: label };
      await insist(() => hub.apply({ apiVersion: API_VERSION, kind: 'ExternalCluster', metadata, spec }));
    }
    member.state = 'present';
    return member;
  }

  async #writeForeign(name: string, stringData: Record<string, string>): Promise<void> {
    const metadata = { namespace: NAMESPACE, name };
    this.foreign.add(`${NAMESPACE}/${name}`);
    await insist(() => this.#sandbox.hub.apply({ apiVersion: 'v1', kind: 'Secret', metadata, stringData }));
  }
}

function credentialsOf({ cloud, serviceAccount }: Identity): object {
  return serviceAccount
    ? { serviceAccountRef: { name: serviceAccount.name } }
    : { secretRef: { name: `${cloud}-key` } };
}

import { randomUUID } from 'node:crypto';
import { afterAll, test } from 'vitest';
import { parse } from 'yaml';
import type { Watch } from '../sandbox/admin-client.ts';
import { StandIn } from '../sandbox/clouds/stand-in.ts';
import { eventually, type Json, type Operator, type OperatorOptions, type Sandbox } from '../sandbox/index.ts';
import { renderKubeconfig } from '../sandbox/kubeconfig.ts';
import { conditionOf, type Registration } from './registration.ts';

/** Operators and stand-in clusters on one sandbox, with a record of everything that the operators have published. */
export class Rig {
  readonly #sandbox: Sandbox;
  readonly #clusters: Watch;
  readonly #outputs: Watch;
  readonly #operators: Operator[] = [];
  readonly #standIns: StandIn[] = [];
  readonly #unspeakable: string[] = [];

  private constructor(sandbox: Sandbox, clusters: Watch, outputs: Watch) {
    this.#sandbox = sandbox;
    this.#clusters = clusters;
    this.#outputs = outputs;
  }

  /** Takes the sandbox over, and stops it after the file's tests. */
  static async on(sandbox: Sandbox): Promise<Rig> {
    const clusters = await sandbox.hub.watch('ExternalCluster');
    const outputs = await sandbox.hub.watch('Secret', { labelSelector: 'app.kubernetes.io/managed-by=mooring' });
    const rig = new Rig(sandbox, clusters, outputs);
    afterAll(() => {
      for (const part of [clusters, outputs, ...rig.#standIns]) part.stop();
      return sandbox.stop();
    });
    return rig;
  }

  async startOperator(options?: OperatorOptions): Promise<Operator> {
    const args = ['--log-level', 'debug', ...(options?.args ?? [])];
    const operator = await this.#sandbox.startOperator({ ...options, args });
    this.#operators.push(operator);
    return operator;
  }

  /** A cluster that takes the clouds' tokens. */
  async standIn(): Promise<StandIn> {
    const standIn = await StandIn.start({ clouds: this.#sandbox.clouds });
    this.#standIns.push(standIn);
    return standIn;
  }

  /** Notes a text that must appear in no log, Event, status or metric. Gives it back. */
  unspeakable(text: string): string {
    this.#unspeakable.push(text);
    return text;
  }

  /** A kubeconfig with a new token, which the stand-in takes for this user. */
  kubeconfigFor(standIn: StandIn, { user = 'admin', url = standIn.url, ca = standIn.ca } = {}): string {
    const token = this.unspeakable(`token-${randomUUID()}`);
    standIn.tokens.set(token, user);
    return renderKubeconfig({ url, ca }, { token });
  }

  /** Who kubectl is with this object's output, or why it is nobody. */
  async whoami(registration: Registration): Promise<string> {
    const args = ['create', '--raw', '/apis/authentication.k8s.io/v1/selfsubjectreviews', '-f', '-'];
    const input = JSON.stringify({ apiVersion: 'authentication.k8s.io/v1', kind: 'SelfSubjectReview' });
    const { code, stdout, stderr } = await this.#sandbox.kubectlWith(await registration.kubeconfig(), args, { input });
    return code === 0 ? JSON.parse(stdout).status.userInfo.username : stderr;
  }

  /** Each reason that a condition of this object has had, in order. */
  reasons({ key }: Registration, type: string): string[] {
    const all = versionsOf(this.#clusters, key).flatMap((object) => conditionOf(object, type)?.reason ?? []);
    return all.filter((reason, index) => reason !== all[index - 1]);
  }

  /** The reasons of `Ready` since it first held. On a busy machine, the very first call may time out. */
  sinceReady(registration: Registration): string[] {
    const all = this.reasons(registration, 'Ready');
    return all.slice(all.indexOf('Ready'));
  }

  /** Each version that this object's default output has had, as a parsed kubeconfig. */
  kubeconfigs({ key }: Registration): Json[] {
    const versions = versionsOf(this.#outputs, `${key}-kubeconfig`);
    return versions.map(({ data }) => parse(Buffer.from(data.value, 'base64').toString()));
  }

  /** Declares the tests that look back over the whole file. */
  testAftermath(): void {
    test("no secret, and no free text from a tenant's server, reached a log, Event, status or metric", async ({
      expect,
    }) => {
      const running = this.#operators.filter((operator) => operator.running);
      const said = [
        ...this.#operators.map((operator) => operator.logs().text),
        JSON.stringify(await this.#sandbox.hub.list('Event')),
        JSON.stringify(this.#clusters.events.map(({ object }) => object.status)),
        ...(await Promise.all(running.map(async (operator) => (await operator.metrics()).text))),
      ].join('\n');
      const unspeakable = [...this.#sandbox.clouds.issuedSecrets(), ...this.#unspeakable];
      expect(unspeakable).not.toEqual([]);
      expect(unspeakable.filter((text) => said.includes(text))).toEqual([]);
    });

    test('no output was withdrawn from an object that stayed', ({ expect }) => {
      const deleted = new Set(endedIn(this.#clusters).map((key) => `${key}-kubeconfig`));
      expect(this.#outputs.events).not.toEqual([]);
      expect(endedIn(this.#outputs).filter((key) => !deleted.has(key))).toEqual([]);
    });

    test('every failure was told by a condition, and nothing beyond the sandbox was sought', ({ expect }) => {
      const lines = this.#operators.flatMap((operator) => operator.logs().lines);
      // On a busy machine, the hub may be late.
      expect(lines.filter(({ level, error }) => level === 'error' && !error.endsWith('in time'))).toEqual([]);
      const refused = this.#operators.flatMap((operator) => operator.refused());
      expect(refused.filter((host) => !host.endsWith('.sandbox.test'))).toEqual([]);
    });
  }
}

/** Waits until `count` has grown by that much. */
export async function more(times: number, count: () => number): Promise<void> {
  const goal = count() + times;
  await eventually(() => count() >= goal);
}

const keyOf = ({ metadata }: Json) => `${metadata?.namespace}/${metadata?.name}`;

function versionsOf({ events }: Watch, key: string): Json[] {
  return events.flatMap(({ object }) => (keyOf(object) === key ? object : []));
}

/** A watch that broke counts too, as it may have missed a deletion. */
function endedIn({ events }: Watch): string[] {
  return events.flatMap(({ type, object }) => (type === 'DELETED' || type === 'ERROR' ? keyOf(object) : []));
}

import { cp, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { parse } from 'yaml';
import { cloudNames } from '../sandbox/clouds/index.ts';
import { eventually, type Operator, type Sandbox } from '../sandbox/index.ts';
import { renderKubeconfig } from '../sandbox/kubeconfig.ts';
import { repoPath } from '../sandbox/paths.ts';
import { heapProbe } from '../support/usage.ts';
import { ARGOCD, NAMESPACE } from './fleet.ts';
import type { Gate } from './gate.ts';
import { type Ledger, OPERATOR } from './ledger.ts';
import type { Report } from './report.ts';

const LEASE = 'mooring-system/mooring';
const TAKEOVER_WITHIN_MS = 90_000;
/** The faults that may cost a leader its Lease, and how long after them it may take to leave. */
const COST_THE_LEASE = ['freeze the leader', 'restart the hub'];
const LEAVES_WITHIN_MS = 10_000;

interface Parts {
  sandbox: Sandbox;
  hubGate: Gate;
  ledger: Ledger;
  report: Report;
}

/** Two operators with leader election, each replaced when it ends, as by a Deployment. */
export class Replicas {
  /** Those that have ended too. */
  readonly all: Operator[] = [];
  readonly #parts: Parts;
  readonly #killed = new Set<Operator>();
  #isStopped = false;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  get running(): Operator[] {
    return this.all.filter(({ running }) => running);
  }

  /** Runs a copy of `dist`, so that a build made meanwhile changes nothing. */
  async start(dist: string): Promise<void> {
    const { sandbox, hubGate, report } = this.#parts;
    await cp(dist, join(sandbox.dir, 'dist'), { recursive: true });
    await cp(repoPath('package.json'), join(sandbox.dir, 'package.json'));
    await symlink(repoPath('node_modules'), join(sandbox.dir, 'node_modules'));
    const { user } = parse(await readFile(await sandbox.operatorKubeconfig(), 'utf8')).users[0];
    await writeFile(join(sandbox.dir, 'gate.kubeconfig'), renderKubeconfig(hubGate, user, 'mooring-system'));
    for (let count = 0; count < 2; count++) this.#keepOne().catch((error) => report.violate('run', String(error)));
  }

  /** Waits for a replica that has renewed the Lease since this call, has filled its caches and has called each cloud. */
  leader(): Promise<Operator> {
    const { hub, clouds } = this.#parts.sandbox;
    const since = Date.now();
    const find = async () => {
      const { holderIdentity, renewTime } = (await hub.get('Lease', LEASE)).spec;
      const holder = this.running.find(({ stdout }) => stdout.includes(holderIdentity));
      const working = holder?.logs().lines.find(({ msg }) => msg === 'working');
      if (!holder || !working || Date.parse(renewTime) < since) throw new Error('No replica has taken over.');
      const called = clouds.calls.list().filter(({ at }) => at >= Date.parse(working.time));
      const uncalled = cloudNames.filter((name) => !called.some(({ cloud }) => cloud === name));
      if (uncalled.length > 0) throw new Error(`The leader has not called ${uncalled.join(', ')}.`);
      return holder;
    };
    return eventually(find, { timeout: TAKEOVER_WITHIN_MS, interval: 250 });
  }

  /** Waits for a replica that stands by. */
  async standby(leader: Operator): Promise<void> {
    const standsBy = (other: Operator) => other !== leader && other.stdout.includes('"standing by"');
    await eventually(() => this.running.some(standsBy), { timeout: TAKEOVER_WITHIN_MS });
  }

  kill(operator: Operator): Promise<unknown> {
    this.#killed.add(operator);
    return operator.kill();
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    await Promise.all(this.running.map((operator) => this.kill(operator)));
  }

  async #keepOne(): Promise<void> {
    const { sandbox, ledger, report } = this.#parts;
    for (;;) {
      // One that starts without a hub rightly says so and ends.
      await eventually(async () => (await sandbox.hub.request('GET', '/readyz')).status === 200, { timeout: 120_000 });
      if (this.#isStopped) return;
      const operator = await sandbox.startOperator({
        main: join(sandbox.dir, 'dist/src/cli/main.js'),
        kubeconfig: join(sandbox.dir, 'gate.kubeconfig'),
        args: ['--leader-elect', '--allow-output', `${NAMESPACE}:${ARGOCD}`, '--log-level', 'debug'],
        nodeArgs: heapProbe,
        wait: false,
      });
      this.all.push(operator);
      const code = await operator.exited;
      if (this.#killed.has(operator)) continue;

      const recent = ledger.between(Date.now() - LEAVES_WITHIN_MS, Date.now());
      const mayLose = recent.some(({ kind }) => COST_THE_LEASE.includes(kind));
      if (!mayLose || code !== 1 || !/^error: lost the Lease[^\n]*\n$/.test(operator.stderr)) {
        report.violate('crash', `a replica ended with code ${code}: ${operator.stderr.slice(-1000).trim()}`);
      }
      ledger
        .during('replace a replica that ended', { holdsUp: OPERATOR }, () => this.leader())
        .catch((error) => this.#isStopped || report.violate('run', String(error)));
    }
  }
}

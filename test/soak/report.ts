import type { Fault } from './ledger.ts';

const INVARIANTS = {
  dead: 'no consumer meets a dead credential without excuse',
  heal: 'an excused outage heals within 30 s',
  withdrawn: 'no output is withdrawn',
  foreign: 'no foreign Secret changes',
  finalizer: 'no finalizer sticks',
  leftover: 'nothing is left behind',
  leak: 'no secret shows in a log, Event, status or metric',
  status: 'Ready comes back within 30 s',
  crash: 'the process never crashes',
  descriptors: 'descriptors level off',
  heap: 'heap levels off',
  run: 'the run reaches its end',
};

type Invariant = keyof typeof INVARIANTS;

const seconds = (ms: number) => `${(ms / 1000).toFixed(1)} s`;

/** What a run has found so far. */
export class Report {
  readonly violations: { invariant: Invariant; detail: string }[] = [];
  requests = 0;
  /** `healMs` counts from the end of the last fault in the way. */
  readonly outages: { excuse: string; healMs: number }[] = [];
  /** The write that each kill came at. */
  readonly killedAt: string[] = [];
  longestDeletionMs = 0;
  skippedCleanups = 0;
  secretsSought = 0;
  readonly usage: string[] = [];
  readonly unjudged = new Set<Invariant>();
  readonly #startedAt = Date.now();

  log(line: string): void {
    console.error(`${new Date().toISOString().slice(11, 23)}  ${line}`);
  }

  violate(invariant: Invariant, detail: string): void {
    if (this.violations.some((known) => known.invariant === invariant && known.detail === detail)) return;
    this.violations.push({ invariant, detail });
    this.log(`VIOLATION (${invariant}): ${detail}`);
  }

  text(title: string, faults: Fault[]): string {
    const verdicts = Object.entries(INVARIANTS).flatMap(([invariant, sentence]) => {
      const found = this.violations.filter((violation) => violation.invariant === invariant);
      const isUnjudged = [...this.unjudged].some((name) => name === invariant);
      if (found.length === 0) return `  ${isUnjudged ? 'not judged' : 'held      '}  ${sentence}`;
      return [`  BROKEN      ${sentence} (${found.length})`, ...found.slice(0, 5).map(({ detail }) => `    ${detail}`)];
    });
    return [
      `${title}, ${seconds(Date.now() - this.#startedAt)} in all`,
      ...tally(
        'Faults',
        faults.map(({ kind }) => kind),
      ),
      ...tally('Writes at which the leader was killed', this.killedAt),
      `Consumer requests: ${this.requests}`,
      ...tally(
        'Excused outages',
        this.outages.map(({ excuse }) => excuse),
      ),
      `Longest heal: ${seconds(Math.max(0, ...this.outages.map(({ healMs }) => healMs)))}`,
      `Longest deletion: ${seconds(this.longestDeletionMs)}`,
      `ServiceAccounts left with an excuse and an Event: ${this.skippedCleanups}`,
      `Secrets sought: ${this.secretsSought}`,
      ...this.usage,
      'Invariants:',
      ...verdicts,
    ].join('\n');
  }
}

function tally(title: string, items: string[]): string[] {
  const groups = Map.groupBy(items.toSorted(), (item) => item);
  return [
    `${title}: ${items.length}`,
    ...Array.from(groups, ([item, all]) => `${String(all.length).padStart(6)}  ${item}`),
  ];
}

// What was done to the operator and when, and what that excuses. Times are epoch milliseconds.

export const HEAL_WITHIN_MS = 30_000;
/** No renewal takes no time, so a fault that leaves a credential less than this has outlasted it. */
const RENEWAL_TAKES_MS = 5000;

/** The scope of a fault that meets every object. */
export const OPERATOR = 'operator';

/** Each field names a scope. Whatever a fault can do, it can also delay healing. */
export interface Effects {
  /** It makes what these outputs hold useless. */
  kills?: string;
  /** It keeps these outputs from being renewed. */
  holdsUp?: string;
  /** It only keeps the operator from noticing a change. */
  delays?: string;
}

export interface Fault extends Effects {
  kind: string;
  start: number;
  /** `Infinity` while it lasts. */
  end: number;
}

/** An output stopped working at some time between `from` and `to`. */
export interface Death {
  scopes: string[];
  from: number;
  to: number;
  expiresAt?: number;
}

export class Ledger {
  readonly faults: Fault[] = [];

  async during<T>(kind: string, effects: Effects, work: () => Promise<T>): Promise<T> {
    const fault = { kind, ...effects, start: Date.now(), end: Infinity };
    this.faults.push(fault);
    try {
      return await work();
    } finally {
      fault.end = Date.now();
    }
  }

  /** The faults that were under way at some time between the two. */
  between(from: number, to: number): Fault[] {
    return this.faults.filter(({ start, end }) => start <= to && from <= end);
  }

  /** The fault that killed the credential or, if it ran out, one that held up its renewal until then. */
  excuse({ scopes, from, to, expiresAt = Infinity }: Death): Fault | undefined {
    const killer = this.between(from, to).find(({ kills }) => isIn(kills, scopes));
    if (killer || expiresAt > to) return killer;
    return this.between(expiresAt - RENEWAL_TAKES_MS, expiresAt).find(({ holdsUp }) => isIn(holdsUp, scopes));
  }

  /**
   * From when the operator had a free hand for what came up at `since`. A fault that begins before the time to heal is
   * up starts that time anew, and a later one does not.
   */
  freeFrom(scopes: string[], since: number): number {
    return this.faults
      .filter(({ kills, holdsUp, delays }) => [kills, holdsUp, delays].some((scope) => isIn(scope, scopes)))
      .reduce((free, { start, end }) => (start <= free + HEAL_WITHIN_MS ? Math.max(free, end) : free), since);
  }
}

function isIn(scope: string | undefined, scopes: string[]): boolean {
  return scope !== undefined && scopes.includes(scope);
}

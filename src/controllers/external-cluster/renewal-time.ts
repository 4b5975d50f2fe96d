import { RENEW_FROM } from '../../api/provider.ts';
import { digest } from '../../runtime/digest.ts';

const LONGEST_WARNING_MS = 14 * 24 * 3_600_000;
/** Timers run on monotonic time, which stands still in a suspended machine and ignores a corrected clock. */
const WALL_CLOCK_CHECK_MS = 30_000;

/** At 70 to 80% of a credential's life. `seed` picks the point, so that holders of one token do not renew at once. */
export function renewalTime(issuedAt: number, expiresAt: number, seed: string): number {
  const spread = parseInt(digest(seed).slice(0, 4), 16) / 0x10000;
  return Math.ceil(issuedAt + (expiresAt - issuedAt) * (RENEW_FROM + spread / 10));
}

/** When to warn of a credential that we cannot renew: in the last fifth of its life, and two weeks ahead at most. */
export function warningTime(issuedAt: number | undefined, expiresAt: number): number {
  return Math.floor(expiresAt - Math.min(LONGEST_WARNING_MS, (expiresAt - (issuedAt ?? -Infinity)) / 5));
}

/** How long to sleep on the way to a wall-clock time. */
export function waitFor(time: number, now: number): number {
  return Math.min(time - now, WALL_CLOCK_CHECK_MS);
}

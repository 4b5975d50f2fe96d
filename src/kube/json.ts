import type { z } from 'zod';

/** Undefined unless the text is JSON of that shape. The parsers' own errors are dropped, as they quote their input. */
export function parseJson<T>(schema: z.ZodType<T>, text: string): T | undefined {
  try {
    return schema.safeParse(JSON.parse(text)).data;
  } catch {
    return undefined;
  }
}

/** A value as a server would store it, without undefined fields or halves of characters, so that the two compare equal. */
export function asStored(value: object): unknown {
  return JSON.parse(
    JSON.stringify(value, (_, inner: unknown) => (typeof inner === 'string' ? inner.toWellFormed() : inner)),
  );
}

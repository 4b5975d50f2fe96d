import type { z } from 'zod';

/** Undefined unless the text is JSON of that shape. The parsers' own errors are dropped, as they quote their input. */
export function parseJson<T>(schema: z.ZodType<T>, text: string): T | undefined {
  try {
    return schema.safeParse(JSON.parse(text)).data;
  } catch {
    return undefined;
  }
}

// All that the commands write goes through here: data to stdout, talk to stderr, and no control character to either.
import { stripVTControlCharacters, styleText } from 'node:util';

export type Colour = 'green' | 'yellow' | 'red' | 'bold';

/** Text from a server or a user as one line that cannot move the cursor, recolour, retitle or reorder. */
export function plain(text: string): string {
  return stripVTControlCharacters(text)
    .replaceAll(/[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]+/gu, ' ')
    .trimEnd();
}

/** Coloured only where the stream is a terminal that wants it. */
export function paint(colour: Colour | undefined, text: string, stream: NodeJS.WriteStream = process.stdout): string {
  return colour ? styleText(colour, text, { stream }) : text;
}

/** The caller has made these lines plain. */
export function print(lines: string[]): void {
  process.stdout.write(lines.map((line) => `${line}\n`).join(''));
}

export function say(text: string): void {
  process.stderr.write(`${plain(text)}\n`);
}

export function warn(text: string): void {
  process.stderr.write(`${paint('yellow', 'warning:', process.stderr)} ${plain(text)}\n`);
}

/** Reports a failure. The command may go on, but will exit non-zero. */
export function fail(text: string): void {
  process.stderr.write(`${paint('red', 'error:', process.stderr)} ${plain(text)}\n`);
  process.exitCode = 1;
}

import { Command } from 'commander';
import { codeOf, messageOf } from '../runtime/errors.ts';
import { VERSION } from '../runtime/version.ts';
import { runCommand } from './run.ts';

function createProgram(): Command {
  return new Command('mooring')
    .description('Follow existing Kubernetes clusters and keep working credentials for them.')
    .version(VERSION)
    .addCommand(runCommand());
}

export async function main(args: string[]): Promise<void> {
  process.stdout.on('error', (error) => process.exit(codeOf(error) === 'EPIPE' ? 0 : 1));
  try {
    await createProgram().parseAsync(args, { from: 'user' });
  } catch (error) {
    process.stderr.write(`error: ${messageOf(error).replaceAll(/\p{Cc}+/gu, ' ')}\n`);
    process.exitCode = 1;
  }
}

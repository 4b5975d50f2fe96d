import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readdir, readFile, rename, rm } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import { repoPath } from './paths.ts';
import { run } from './process.ts';

/**
 * Brings dist/ up to date, without checking types. Changed files are renamed in,
 * so that an operator started by another test run never loads half a file.
 */
export async function build(): Promise<void> {
  await mkdir(repoPath('.sandbox'), { recursive: true });
  const staging = await mkdtemp(repoPath('.sandbox/build-'));
  try {
    const flags = ['-p', repoPath('tsconfig.build.json'), '--noCheck', '--outDir', staging];
    const tsc = await run(process.execPath, [repoPath('node_modules/typescript/bin/tsc'), ...flags]);
    const files = (await readdir(staging, { recursive: true, withFileTypes: true })).filter((entry) => entry.isFile());
    if (files.length === 0) throw new Error(`The build wrote nothing:\n${tsc.stdout}${tsc.stderr}`);
    process.stderr.write(tsc.stdout + tsc.stderr);

    for (const file of files) {
      const built = join(file.parentPath, file.name);
      const target = repoPath('dist', relative(staging, built));
      if (existsSync(target) && (await readFile(target)).equals(await readFile(built))) continue;
      await mkdir(dirname(target), { recursive: true });
      await rename(built, target);
    }
  } finally {
    await rm(staging, { recursive: true, force: true });
  }
}

import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readdir, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { repoPath } from '../sandbox/paths.ts';
import { run } from '../sandbox/process.ts';

const UNPACKED = repoPath('.sandbox/prometheus');

/** Unpacks Debian's package with package lists of its own, which takes no root and changes nothing in the system. */
async function unpackDebianPackage(): Promise<void> {
  const cwd = await mkdtemp(`${UNPACKED}.`);
  const must = async (command: string, ...args: string[]): Promise<void> => {
    const { code, stderr } = await run(command, args, { cwd, env: process.env });
    if (code !== 0) throw new Error(`Put prometheus and promtool on the PATH; ${command} could not: ${stderr}`);
  };
  try {
    await mkdir(join(cwd, 'lists/partial'), { recursive: true });
    const own = ['-o', `Dir::State::Lists=${cwd}/lists`, '-o', `Dir::Cache=${cwd}`];
    await must('apt-get', ...own, 'update');
    await must('apt-get', ...own, 'download', 'prometheus');
    // Newer releases keep promtool in a package of its own. If it is in neither, its first use fails.
    await run('apt-get', [...own, 'download', 'promtool'], { cwd, env: process.env });
    for (const file of await readdir(cwd)) if (file.endsWith('.deb')) await must('dpkg-deb', '-x', file, 'root');
    await rename(join(cwd, 'root/usr/bin'), UNPACKED);
  } catch (error) {
    // Another test run may have been quicker.
    if (!existsSync(UNPACKED)) throw error;
  } finally {
    await rm(cwd, { recursive: true, force: true });
  }
}

/** The program on the PATH, or else where `installPrometheus` puts it. */
export function prometheusTool(name: 'prometheus' | 'promtool'): string {
  return spawnSync('sh', ['-c', `command -v ${name}`], { encoding: 'utf8' }).stdout.trim() || join(UNPACKED, name);
}

/** Takes Debian's build, since conda-forge's has no promtool. */
export async function installPrometheus(): Promise<void> {
  if (existsSync(prometheusTool('prometheus')) && existsSync(prometheusTool('promtool'))) return;
  console.error("Unpacking Debian's prometheus package into .sandbox/...");
  await unpackDebianPackage();
}

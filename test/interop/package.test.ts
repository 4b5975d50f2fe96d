// The ways to get Mooring that compile it anew, which is too slow for test/e2e.
import { existsSync } from 'node:fs';
import { cp, mkdir, readdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { startSandbox } from '../sandbox/index.ts';
import { repoPath } from '../sandbox/paths.ts';
import { run, tempDir } from '../sandbox/process.ts';
import { expectToOperate, installInto, npm } from '../support/package.ts';

const SLOW = { timeout: 600_000 };

const sandbox = await startSandbox();
afterAll(() => sandbox.stop());

async function must(command: string, args: string[], cwd: string) {
  const env = { ...process.env, npm_config_prefer_offline: 'true' };
  const { code, stdout, stderr } = await run(command, args, { cwd, env });
  expect(code, `${command} ${args.join(' ')}\n${stdout}${stderr}`).toBe(0);
}

async function copyOut(names: string[]): Promise<string> {
  const dir = tempDir();
  for (const name of names) await cp(repoPath(name), join(dir, name), { recursive: true });
  return dir;
}

/** The working tree as a fresh clone of it would be. */
async function sources(): Promise<string> {
  return copyOut((await readdir(repoPath())).filter((name) => !/^(\.git|\.sandbox|dist|node_modules)$/.test(name)));
}

test('`npm pack` builds afresh, and ships nothing stale', SLOW, async () => {
  const dir = await sources();
  await symlink(repoPath('node_modules'), join(dir, 'node_modules'));
  await mkdir(join(dir, 'dist'));
  await writeFile(join(dir, 'dist/stale.js'), '');
  const [{ files }] = JSON.parse(await npm(['pack', '--dry-run', '--json', '--foreground-scripts=false'], dir));
  const paths = files.map(({ path }: { path: string }) => path);
  expect(paths).toContain('dist/src/cli/main.js');
  expect(paths).not.toContain('dist/stale.js');
});

test('`npm install` from a git URL gives a working operator', SLOW, async () => {
  const dir = await sources();
  const author = ['-c', 'user.name=test', '-c', 'user.email=test@example.com', '-c', 'commit.gpgsign=false'];
  await must('git', ['init', '--quiet'], dir);
  await must('git', ['add', '.'], dir);
  await must('git', [...author, 'commit', '--quiet', '--message=All'], dir);
  const { bin } = await installInto(tempDir(), `git+file://${dir}`);
  await expectToOperate(sandbox, bin);
});

/** Carries out the Dockerfile with a folder for each stage, and this machine in place of the base image. */
async function buildWithoutEngine() {
  const [ignored, ...allowed] = (await readFile(repoPath('.dockerignore'), 'utf8')).trim().split('\n');
  expect(ignored).toBe('*');
  const context = await copyOut(allowed.map((line) => line.slice(1)));
  const stages = new Map<string | undefined, string>();
  const config: Record<string, string> = {};
  let root = '';

  const dockerfile = (await readFile(repoPath('Dockerfile'), 'utf8')).replaceAll('\\\n', '');
  for (const [, instruction = '', text = ''] of dockerfile.matchAll(/^([A-Z]+) (.*)$/gm)) {
    const words = text.split(' ');
    const workdir = join(root, config.WORKDIR ?? '');
    if (instruction === 'FROM') stages.set(words[2], (root = tempDir()));
    else if (instruction === 'RUN') await must('sh', ['-c', text], workdir);
    else if (instruction === 'COPY') {
      const stage = words[0]?.startsWith('--from=') ? words.shift()?.slice('--from='.length) : undefined;
      const target = join(workdir, words.pop() ?? '');
      const from = stage ? stages.get(stage)! : context;
      await mkdir(workdir, { recursive: true });
      await must('cp', ['-R', ...words.map((source) => join(from, source)), target], workdir);
    } else config[instruction] = text;
  }
  return { root, config };
}

test("the Dockerfile's steps give a working operator, as the chart's user", SLOW, async () => {
  const { root, config } = await buildWithoutEngine();
  const { runAsUser, runAsGroup } = parse(
    await readFile(repoPath('deploy/chart/values.yaml'), 'utf8'),
  ).podSecurityContext;
  expect(config.USER).toBe(`${runAsUser}:${runAsGroup}`);
  expect(existsSync(join(root, 'app/node_modules/typescript'))).toBe(false);

  const [program, main] = JSON.parse(config.ENTRYPOINT!);
  expect([program, ...JSON.parse(config.CMD!)]).toEqual(['node', 'run']);
  await expectToOperate(sandbox, join(root, main));
});

import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { VERSION } from '../../src/runtime/version.ts';
import { startSandbox } from '../sandbox/index.ts';
import { run } from '../sandbox/process.ts';
import { expectToOperate, installedPackage } from '../support/package.ts';

test("the tarball's `mooring run` serves every cloud from outside the checkout", async () => {
  const [{ bin }, sandbox] = await Promise.all([installedPackage(), startSandbox()]);
  onTestFinished(() => sandbox.stop());
  await expectToOperate(sandbox, bin);
});

test('the tarball has its programs and the CRDs, and no sources or tests', async () => {
  const { dir } = await installedPackage();
  for (const program of ['mooring', 'kubectl-mooring']) {
    expect(await run(join(dir, 'node_modules/.bin', program), ['--version'])).toMatchObject({
      code: 0,
      stdout: `${VERSION}\n`,
    });
  }
  const root = join(dir, 'node_modules/mooring-operator');
  expect(await readdir(join(root, 'deploy/crds'))).toHaveLength(2);
  expect((await readdir(root)).filter((name) => !/^(LICENSE|README.md|node_modules)$/.test(name))).toEqual([
    'deploy',
    'dist',
    'package.json',
  ]);
});

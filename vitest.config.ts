import { resolve } from 'node:path';
import { defineConfig } from 'vitest/config';

// Inherited by the workers and by the programs that tests start, so each module is compiled only once.
process.env.NODE_COMPILE_CACHE = resolve('.sandbox/compile-cache');

const common = {
  setupFiles: ['test/sandbox/setup.ts'],
  fsModuleCache: true,
  fsModuleCachePath: '.sandbox/vitest-cache',
};

/** Files that share a worker process load the npm packages only once. */
const sharedProcess = { isolate: false, setupFiles: [...common.setupFiles, 'test/sandbox/reset-worker.ts'] };

const unit = { ...common, testTimeout: 30_000, hookTimeout: 30_000, maxWorkers: 2 };

/** Unit tests that inspect the whole process, such as its heap. */
const needOwnProcess = ['test/unit/providers/process.test.ts'];

const withSandbox = {
  ...common,
  globalSetup: ['test/sandbox/global-setup.ts'],
  testTimeout: 240_000,
  hookTimeout: 240_000,
  // These tests often wait for other processes, so more files run at once than a small machine has cores.
  maxWorkers: 4,
  maxConcurrency: 12,
  // The Go servers use less CPU time with fewer garbage collections, and with no idle threads that look for work.
  env: { GOGC: '400', GOMAXPROCS: '1' },
  sequence: { groupOrder: 1 },
};

export default defineConfig({
  test: {
    projects: [
      {
        test: { ...unit, ...sharedProcess, name: 'unit', include: ['test/unit/**/*.test.ts'], exclude: needOwnProcess },
      },
      { test: { ...unit, name: 'unit-isolated', include: needOwnProcess } },
      { test: { ...withSandbox, ...sharedProcess, name: 'e2e', include: ['test/e2e/**/*.test.ts'] } },
      { test: { ...withSandbox, name: 'endurance', include: ['test/endurance/**/*.test.ts'] } },
      { test: { ...withSandbox, name: 'interop', include: ['test/interop/**/*.test.ts'] } },
      {
        test: {
          ...withSandbox,
          name: 'consumers',
          include: ['test/consumers/*.test.ts'],
          globalSetup: [...withSandbox.globalSetup, 'test/consumers/program.ts'],
        },
      },
    ],
  },
});

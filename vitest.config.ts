import { resolve } from 'node:path';
import { defineConfig } from 'vitest/config';

const setupFiles = ['test/sandbox/setup.ts'];
const globalSetup = ['test/sandbox/global-setup.ts'];

// These tests mostly wait for other processes, so they run more files at once than there may be cores.
const sandboxed = {
  setupFiles,
  globalSetup,
  testTimeout: 240_000,
  hookTimeout: 240_000,
  maxWorkers: 3,
  maxConcurrency: 12,
  // For the programs that they start, which then need less of the processor.
  env: { GOGC: '300', NODE_COMPILE_CACHE: resolve('.sandbox/compile-cache') },
  sequence: { groupOrder: 1 },
};

export default defineConfig({
  test: {
    projects: [
      {
        test: {
          name: 'unit',
          include: ['test/unit/**/*.test.ts'],
          setupFiles,
          testTimeout: 30_000,
          hookTimeout: 30_000,
        },
      },
      { test: { name: 'e2e', include: ['test/e2e/**/*.test.ts'], ...sandboxed } },
      { test: { name: 'endurance', include: ['test/endurance/**/*.test.ts'], ...sandboxed } },
      { test: { name: 'interop', include: ['test/interop/**/*.test.ts'], ...sandboxed } },
    ],
  },
});

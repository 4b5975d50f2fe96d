import { defineConfig } from 'vitest/config';

const setupFiles = ['test/sandbox/setup.ts'];
const globalSetup = ['test/sandbox/global-setup.ts'];

// These tests mostly wait for other processes, so they run more files at once than there may be cores.
const sandboxed = {
  setupFiles,
  globalSetup,
  testTimeout: 120_000,
  hookTimeout: 180_000,
  maxWorkers: 3,
  maxConcurrency: 12,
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
      { test: { name: 'interop', include: ['test/interop/**/*.test.ts'], ...sandboxed } },
    ],
  },
});

// Runs before every test file that shares its worker process with other files.
// Each file gets its own environment variables, and its own instance of every module of this repository.
import { afterAll, vi } from 'vitest';

const original = { ...process.env };

afterAll(() => {
  for (const name of Object.keys(process.env)) delete process.env[name];
  Object.assign(process.env, original);
  vi.resetModules();
});

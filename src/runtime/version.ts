import { createRequire } from 'node:module';

const manifest: unknown = createRequire(import.meta.url)('mooring-operator/package.json');

/** The package's version. Loads nothing else, so that `--version` and `--help` start quickly. */
export const VERSION: string = manifest instanceof Object && 'version' in manifest ? String(manifest.version) : '';

export const USER_AGENT = `mooring/${VERSION} (${process.platform}/${process.arch})`;

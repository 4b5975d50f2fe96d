// Any Node may run this file, so it imports nothing and keeps to old syntax.

/** Why this Node cannot run Mooring, if it cannot. */
export function nodeProblem(version: string): string | undefined {
  const [major = 0, minor = 0] = version.split('.').map(Number);
  if (major > 22 || (major === 22 && minor >= 19)) return undefined;
  return `Mooring needs Node.js 22.19 or newer, and this is ${version}; get one from https://nodejs.org`;
}

/** Loads the program, and runs it with these arguments, once Node is known to be new enough. */
export function start(args: string[]): void {
  const problem = nodeProblem(process.versions.node);
  if (problem === undefined) {
    void import('./program.ts').then(({ main }) => main(args));
  } else {
    process.stderr.write(`error: ${problem}\n`);
    process.exitCode = 1;
  }
}

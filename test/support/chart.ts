import { readFile } from 'node:fs/promises';
import { type Json, parseManifests } from '../sandbox/admin-client.ts';
import { repoPath } from '../sandbox/paths.ts';
import { run, type RunResult } from '../sandbox/process.ts';
import { tool } from '../sandbox/tools.ts';

export const CHART = repoPath('deploy/chart');

/** `helm template` of the release `mooring`, in the namespace `ops`. */
export function template(values: object): Promise<RunResult> {
  const release = ['mooring', CHART, '--namespace=ops', '--kube-version=1.31.0'];
  return run(tool('helm'), ['template', ...release, '--values=-'], { input: JSON.stringify(values) });
}

export async function render(values: object): Promise<Json[]> {
  const { code, stdout, stderr } = await template(values);
  if (code !== 0) throw new Error(stderr);
  return parseManifests(stdout);
}

export async function dashboardQueries(): Promise<{ title: string; expr: string; legendFormat?: string }[]> {
  const { panels } = JSON.parse(await readFile(`${CHART}/files/dashboard.json`, 'utf8'));
  return panels.flatMap(({ title, targets }: Json) => targets.map((target: Json) => ({ title, ...target })));
}

/** What stands under a heading of a page in docs/, up to the next heading. */
async function section(page: string, heading: string): Promise<string> {
  const sections = (await readFile(repoPath('docs', page), 'utf8')).split(/^#+ /m);
  const found = sections.find((text) => text.startsWith(`${heading}\n`));
  if (!found) throw new Error(`docs/${page} has no heading "${heading}".`);
  return found;
}

/** The code block under a heading. */
export async function example(page: string, heading: string): Promise<string> {
  const code = /^```\w+\n(.*?)^```$/ms.exec(await section(page, heading))?.[1];
  if (!code) throw new Error(`docs/${page} has no example under "${heading}".`);
  return code;
}

/** The cells of the table under a heading, without its head. */
export async function table(page: string, heading: string): Promise<string[][]> {
  const rows = (await section(page, heading)).match(/^\| .*/gm) ?? [];
  return rows.slice(1).map((row) => row.split(/ ?\| ?/).slice(1, -1));
}

/** The `code spans` of a cell. */
export function spans(cell = ''): string[] {
  return [...cell.matchAll(/`([^`]+)`/g)].map(([, code = '']) => code);
}

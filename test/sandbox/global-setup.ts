import { installPrometheus } from '../support/prometheus.ts';
import { build } from './build.ts';
import { installTools } from './tools.ts';

export async function setup(project: { name: string }): Promise<void> {
  await installTools('kubernetes');
  if (project.name === 'interop') await Promise.all([installTools('interop'), installPrometheus()]);
  await build();
}

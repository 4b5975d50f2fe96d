import { build } from './build.ts';
import { installTools } from './tools.ts';

export async function setup(project: { name: string }): Promise<void> {
  await installTools('kubernetes');
  if (project.name === 'interop') await installTools('interop');
  await build();
}

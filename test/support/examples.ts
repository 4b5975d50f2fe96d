import { globSync, readFileSync } from 'node:fs';
import { type Json, parseManifests } from '../sandbox/admin-client.ts';
import { repoPath } from '../sandbox/paths.ts';

/** Every object in the README, the docs and deploy/examples that a hub with our CRDs should know. */
export function documentedExamples(): { file: string; object: Json }[] {
  return globSync(['README.md', 'docs/**/*.md', 'deploy/examples/**/*.{yaml,yml,md}'], { cwd: repoPath() })
    .flatMap((file) => objectsIn(file).map((object) => ({ file, object })))
    .filter(({ object }) => object.apiVersion && object.kind && isForTheHub(object));
}

function objectsIn(file: string): Json[] {
  const text = readFileSync(repoPath(file), 'utf8');
  try {
    return (file.endsWith('.md') ? manifestsIn(text) : [text]).flatMap(parseManifests);
  } catch (cause) {
    throw new Error(`${file} has an example that is not YAML`, { cause });
  }
}

/** The YAML blocks and here-documents of a page that hold whole objects, without the indent of a list item. */
function manifestsIn(page: string): string[] {
  const blocks = page.matchAll(/^( *)```ya?ml\b[^\n]*\n(.*?)^ *```/gms);
  const hereDocuments = page.matchAll(/^( *)[^\n]*<< ?'EOF'[^\n]*\n(.*?)^ *EOF/gms);
  return [...blocks, ...hereDocuments]
    .map(([, indent, text = '']) => text.replaceAll(new RegExp(`^${indent}`, 'gm'), ''))
    .filter((text) => /^apiVersion:/m.test(text) && /^kind:/m.test(text));
}

/** Goes by the group and not by what the hub serves, so that a misspelt kind or version fails. */
function isForTheHub({ apiVersion, kind }: Json): boolean {
  const [group = ''] = apiVersion.split('/');
  if (kind === 'Config' || /(\.config|^client\.authentication)\.k8s\.io$/.test(group)) return false;
  return !group.includes('.') || group.endsWith('.k8s.io') || group.includes('mooring');
}

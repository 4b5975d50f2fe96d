import { type Document, isMap, isSeq, parseDocument, type YAMLMap, YAMLSeq } from 'yaml';
import { z } from 'zod';
import { GROUP } from '../../api/names.ts';
import { parseJson } from '../../kube/json.ts';
import { serialize } from '../format.ts';

/** A context with its cluster and its user, all of one name. */
export interface Addition {
  name: string;
  /** Marks the entries as ours, and tells which cluster of which hub they are for. */
  owner: string;
  cluster: object;
  user: object;
  makeCurrent: boolean;
}

const SECTIONS = ['cluster', 'user', 'context'] as const;
type Section = (typeof SECTIONS)[number];

const marks = z.object({ extensions: z.array(z.object({ name: z.string(), extension: z.unknown() })) });
const mark = z.object({ owner: z.string() });

/** Whether a kubeconfig has a cluster, user or context of this name. */
export function usesName(text: string, name: string): boolean {
  const document = parse(text);
  return SECTIONS.some((section) => findEntry(document, section, name));
}

/** The kubeconfig with these entries added or brought up to date. All else stays, comments included. */
export function addContext(text: string, { name, owner, cluster, user, makeCurrent }: Addition): string {
  const json = parseJson(z.looseObject({}), text);
  const document = json ? parseDocument(text) : parse(text);
  const node = (value: unknown): unknown => (json ? document.createNode(value) : parseNode(value));
  if (!isMap(document.contents)) document.contents = parseDocument('apiVersion: v1\nkind: Config').contents;

  const bodies = { cluster, user, context: { cluster: name, user: name } };
  for (const section of SECTIONS) {
    const body = { ...bodies[section], extensions: [{ name: GROUP, extension: { owner } }] };
    const entry = findEntry(document, section, name);
    if (!entry) listOf(document, section).add(node({ name, [section]: body }));
    else if (ownerOf(document, entry, section) !== owner) {
      throw new Error(`it already has another ${section} named ${name}: choose a different --name`);
    }
    // A context keeps what its user gave it since, such as a namespace.
    else if (section !== 'context') entry.set(section, node(body));
  }
  if (makeCurrent) document.set('current-context', node(name));

  const layout = { lineWidth: 0, indentSeq: !/^- /m.test(text), flowCollectionPadding: false };
  const edited = json ? `${serialize('json', document.toJS())}\n` : document.toString(layout);
  return text.includes('\r\n') ? edited.replaceAll(/\r?\n/g, '\r\n') : edited;
}

/** Under the failsafe schema every scalar is text, and is written back as it was: `0123` and `1.10` stay. */
function parse(text: string): Document {
  const document = parseDocument(text, { schema: 'failsafe' });
  // The parser's own message quotes the line, which may hold a token.
  const [error] = document.errors;
  if (error) throw new Error(`line ${error.linePos?.[0].line} is not valid YAML (${error.code})`);
  const foreign = isMap(document.contents) ? (document.get('kind') || 'Config') !== 'Config' : Boolean(document.toJS());
  if (foreign) throw new Error('it is not a kubeconfig');
  return document;
}

function parseNode(value: unknown): unknown {
  return parseDocument(serialize('yaml', value), { schema: 'failsafe' }).contents;
}

function findEntry(document: Document, section: Section, name: string): YAMLMap | undefined {
  const list = document.get(`${section}s`);
  return isSeq(list) ? list.items.filter((item) => isMap(item)).find((item) => item.get('name') === name) : undefined;
}

function listOf(document: Document, section: Section): YAMLSeq {
  const found = document.get(`${section}s`);
  if (isSeq(found) && found.items.length > 0) return found;
  if (found && !isSeq(found) && found !== 'null' && found !== '~') throw new Error(`its ${section}s are not a list`);
  const list = new YAMLSeq();
  document.set(`${section}s`, list);
  return list;
}

function ownerOf(document: Document, entry: YAMLMap, section: Section): string | undefined {
  const body = entry.get(section);
  const extensions = isMap(body) ? marks.safeParse(body.toJS(document)).data?.extensions : undefined;
  return mark.safeParse(extensions?.find(({ name }) => name === GROUP)?.extension).data?.owner;
}

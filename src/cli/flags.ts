import { InvalidArgumentError, Option } from 'commander';
import { DURATION, parseDuration } from '../api/duration.ts';

export interface HubFlags {
  kubeconfig?: string;
  context?: string;
  namespace?: string;
  allNamespaces?: boolean;
  /** Milliseconds. */
  requestTimeout: number;
  /** No flag sets this: completion, which a person waits for at a prompt, does without retries. */
  retries?: number;
}

export interface OutputFlag {
  output?: 'json' | 'yaml' | 'wide';
}

/** The flags by which kubectl, too, finds its cluster. */
export function hubFlags(): Option[] {
  return [
    new Option('--kubeconfig <file>', "the hub's kubeconfig (default: $KUBECONFIG, else ~/.kube/config)"),
    new Option('--context <context>', "the hub's context (default: the current one)"),
    new Option('-n, --namespace <namespace>', "the namespace in the hub (default: the context's)").argParser(shortForm),
    durationFlag('--request-timeout <duration>', 'how long to wait for one request; 0 is for ever', '30s'),
  ];
}

export function allNamespacesFlag(): Option {
  return new Option('-A, --all-namespaces', 'in every namespace of the hub');
}

export function selectorFlag(description: string): Option {
  return new Option('-l, --selector <labels>', description).argParser(shortForm);
}

export function outputFlag(...formats: NonNullable<OutputFlag['output']>[]): Option {
  return new Option('-o, --output <format>', 'print in this format').choices(formats).argParser((text) => {
    const format = formats.find((candidate) => candidate === shortForm(text));
    if (!format) throw new InvalidArgumentError(`Give one of ${formats.join(', ')}.`);
    return format;
  });
}

export function durationFlag(flags: string, description: string, usual: string): Option {
  return new Option(flags, description).argParser(milliseconds).default(milliseconds(usual), usual);
}

/** A flag that may repeat, and may hold a comma-separated list. */
export function listFlag(flags: string, description: string): Option {
  return new Option(flags, `${description}; repeats`).argParser((text, earlier: string[] | undefined) => [
    ...(earlier ?? []),
    ...text.split(',').map((item) => item.trim()),
  ]);
}

export function examples(...lines: string[]): string {
  return `\nExamples:\n${lines.map((line) => `  mooring ${line}`).join('\n')}`;
}

/** kubectl reads `-n=fleet` as `-n fleet`. */
function shortForm(text: string): string {
  return text.replace(/^=/, '');
}

/** As kubectl reads a timeout: a bare number is seconds, and zero is none. */
function milliseconds(text: string): number {
  const duration = /^\d+$/.test(text) ? `${text}s` : text;
  if (!DURATION.test(duration)) throw new InvalidArgumentError('Give a duration, like 10s or 2m.');
  return parseDuration(duration) || Infinity;
}

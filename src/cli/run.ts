import { Command, Option } from 'commander';
import { tuneNode } from './tune-node.ts';

function flag(flags: string, description: string): Option {
  const option = new Option(flags, description);
  return option.env(`MOORING_${option.name().toUpperCase().replaceAll('-', '_')}`);
}

/** Repeats add up to one comma-separated text, as the variable holds them. */
function repeating(flags: string, description: string): Option {
  return flag(flags, `${description}; repeats`).argParser((value, earlier: string | undefined) =>
    earlier === undefined ? value : `${earlier},${value}`,
  );
}

/** Takes a value, since commander would read a plain switch's variable as true whatever it says. */
function toggle(name: string, description: string): Option {
  return flag(`${name} [true|false]`, description);
}

/** `mooring run`. Only its action loads the operator. */
export function runCommand(): Command {
  const command = new Command('run').description('Run the operator');
  for (const option of [
    flag('--kubeconfig <file>', "the hub's kubeconfig (default: kubectl's rules, then in-cluster)"),
    flag('--context <name>', 'the context of that kubeconfig'),
    repeating('--watch-namespace <namespace>', 'work only in this namespace, not in all'),
    flag('--selector <labels>', 'work only on objects with these labels: one shard of a fleet'),
    toggle('--leader-elect', 'work only while holding a Lease, so that other replicas can stand by'),
    flag('--leader-elect-namespace <namespace>', "where the Lease is (default: the pod's namespace)"),
    flag('--hub-name <name>', "keeps two hubs' ServiceAccounts apart in one cluster (default: mooring)"),
    flag('--listen-address <[host]:port>', 'where to serve /healthz, /readyz and /metrics (default: :8080)'),
    repeating('--operator-identity-namespace <namespace>', "let this namespace use the operator's cloud identity"),
    repeating('--allow-output <from:to>', 'let objects in namespace FROM (* for any) write Secrets in TO'),
    toggle('--allow-insecure-tls', 'accept kubeconfigs that do not verify their server'),
    repeating('--deny-cidr <range>', 'let no kubeconfig or proxyUrl dial this range, in place of the link-local ones'),
    flag('--log-level <level>', 'trace, debug, info, warn, error, fatal or silent (default: info)'),
  ])
    command.addOption(option);
  return command.action(() => run(command));
}

async function run(command: Command): Promise<void> {
  tuneNode();
  // Before all else, so that a stop during the start is a clean one too. A second signal kills.
  const stop = new AbortController();
  for (const signal of ['SIGTERM', 'SIGINT']) process.once(signal, () => stop.abort());

  const options = (await import('./run-options.ts')).operatorOptions(command);
  const { runOperator } = await import('../operator.ts');
  try {
    await runOperator(options, stop.signal);
  } finally {
    // The cloud SDKs' sockets would keep the process alive. By the next turn our caller has reported any error.
    setImmediate(() => process.exit());
  }
}

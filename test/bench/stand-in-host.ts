// A process full of stand-in clusters. Like a real API server, each asks its cloud about a token and remembers a good one.
import '../sandbox/guard.mjs';
import { StandIn } from '../sandbox/clouds/stand-in.ts';
import type { KubernetesUser } from '../sandbox/clouds/types.ts';
import type { FromHost, ToHost } from './stand-ins.ts';

const REMEMBERED_MS = 120_000;

const send = (message: FromHost) => process.send?.(message);
const asked = new Map<string, ((user: KubernetesUser | undefined) => void)[]>();
const remembered = new Map<string, { token: string; user: KubernetesUser; until: number }>();

async function authenticate(id: string, token: string): Promise<KubernetesUser | undefined> {
  const last = remembered.get(id);
  if (last?.token === token && Date.now() < last.until) return last.user;
  const user = await new Promise<KubernetesUser | undefined>((resolve) => {
    asked.set(id, [...(asked.get(id) ?? []), resolve]);
    send({ type: 'review', id, token });
  });
  if (user) remembered.set(id, { token, user, until: Date.now() + REMEMBERED_MS });
  return user;
}

const standIns = new Map<string, StandIn>();
for (let left = Number(process.argv[2]); left > 0; left--) {
  const standIn = await StandIn.start({ clouds: { authenticate } });
  standIns.set(standIn.id, standIn);
}

process.on('disconnect', () => process.exit());
process.on('message', (message: ToHost) => {
  if (message.type === 'reviewed') return asked.get(message.id)?.shift()?.(message.user);
  for (const standIn of message.ids.flatMap((id) => standIns.get(id) ?? [])) standIn.behaviour = 'hang';
});
send({ type: 'started', backends: Array.from(standIns.values(), ({ id, port, ca }) => ({ id, port, ca })) });

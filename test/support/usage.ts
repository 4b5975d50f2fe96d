// What a process uses, as Linux and V8 tell it.
import { readdirSync, readFileSync } from 'node:fs';
import { eventually } from '../sandbox/eventually.ts';
import type { Child } from '../sandbox/process.ts';

const TICKS_A_SECOND = 100;

export function cpuSeconds(pid: number): number {
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8')
    .replace(/^.*\) /s, '')
    .split(' ');
  return (Number(fields[11]) + Number(fields[12])) / TICKS_A_SECOND;
}

export function peakMemoryMiB(pid: number): number {
  return Number(/^VmHWM:\s*(\d+) kB/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) / 1024;
}

export function openDescriptors(pid: number): number {
  return readdirSync(`/proc/${pid}/fd`).length;
}

const reportHeap = `process.on('SIGUSR2', () => (gc(), gc(), console.log('heap', process.memoryUsage().heapUsed)))`;

/** Flags for Node that let `heapMiB` ask a process. */
export const heapProbe = ['--expose-gc', '--import', `data:text/javascript,${encodeURIComponent(reportHeap)}`];

/** What is still in use after a full collection. */
export async function heapMiB(child: Child): Promise<number> {
  const from = child.stdout.length;
  const answer = () => /^heap (\d+)\n/m.exec(child.stdout.slice(from))?.[1];
  child.signal('SIGUSR2');
  await eventually(() => !child.running || answer() !== undefined);
  if (answer() === undefined) throw new Error('The process has ended.');
  return Number(answer()) / 2 ** 20;
}

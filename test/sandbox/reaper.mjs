// Outlives its parent, however that ends, and clears what it left: process groups first, then folders.
// The parent writes "+item" and "-item" lines; an item is a process id or an absolute path.
import { rmSync } from 'node:fs';
import { createInterface } from 'node:readline';

const left = new Set();
for await (const line of createInterface({ input: process.stdin })) {
  if (line.startsWith('+')) left.add(line.slice(1));
  else left.delete(line.slice(1));
}

const isPath = (item) => item.startsWith('/');
for (const pid of [...left].filter((item) => !isPath(item))) {
  try {
    process.kill(-Number(pid), 'SIGKILL');
  } catch {
    // It has ended by itself.
  }
}
for (const path of [...left].filter(isPath)) rmSync(path, { recursive: true, force: true, maxRetries: 5 });

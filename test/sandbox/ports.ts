import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createServer } from 'node:net';

/**
 * A loopback TCP port that stays ours until this process ends, even while nothing listens on it.
 * It lies below the range that the kernel hands out, and holding its UDP twin keeps other sandboxes off it.
 */
export async function reservePort(): Promise<number> {
  for (let attemptsLeft = 100; ; attemptsLeft--) {
    const port = randomInt(15_000, 30_000);
    const claim = createSocket('udp4').unref();
    try {
      await once(claim.bind(port, '127.0.0.1'), 'listening');
      const trial = createServer().listen(port, '127.0.0.1');
      await once(trial, 'listening');
      await once(trial.close(), 'close');
      return port;
    } catch (error) {
      claim.close();
      if (attemptsLeft === 0) throw error;
    }
  }
}

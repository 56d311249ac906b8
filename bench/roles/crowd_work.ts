/** What a crowd of sessions and a crowd of bare sockets have in common. */

/** Fewer than a listener's backlog holds, so that opening the crowd waits on no retry. */
export const DIALS_AT_ONCE = 64;
export const MESSAGE_BYTES = 64;
export const BURST = 64;

export interface Chatter {
  sent: number;
  seconds: number;
}

/** Every client sends bursts for `ms`, and waits for each to be acknowledged. */
export async function repeatBursts<Client>(
  clients: Client[],
  sendBurst: (client: Client) => Promise<void>,
  burst: number,
  ms: number,
): Promise<Chatter> {
  const start = performance.now();
  let sent = 0;
  await Promise.all(clients.map(async (client) => {
    do {
      await sendBurst(client);
      sent += burst;
    } while (performance.now() - start < ms);
  }));
  return { sent, seconds: (performance.now() - start) / 1000 };
}

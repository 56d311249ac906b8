/** Either side of a broadcast: the server, or the process that holds every member. */
import type { Room, Wait } from "../drivers/driver.ts";
import { type Message, messagesOf } from "./messages.ts";
import { Tally } from "./tally.ts";

export { cpuMicroseconds } from "./cpu.ts";
export { liveBytes } from "./live_bytes.ts";

/** Fewer than a listener's backlog holds. */
const JOINS_AT_ONCE = 50;

const messages = messagesOf("object");
const deliveries = new Tally();
let broadcast: (message: Message) => Wait;
let sent = 0;

export async function listen(module: string, url: string): Promise<string> {
  const room: Room = (await import(module)).room;
  const server = await room.listen(url);
  broadcast = server.broadcast;
  return server.url;
}

export async function send(count: number): Promise<void> {
  for (let i = 0; i < count; i++) await broadcast(messages.make(sent++, false));
}

export async function join(module: string, url: string, members: number): Promise<void> {
  const room: Room = (await import(module)).room;
  let left = members;
  await Promise.all(Array.from({ length: JOINS_AT_ONCE }, async () => {
    while (left-- > 0) {
      let next = 0;
      await room.join(url, (message) => {
        messages.check(message, next++);
        deliveries.add(1);
      });
    }
  }));
}

/** Waits until the members have had this many messages in all. */
export function delivered(total: number): Promise<void> {
  return deliveries.reach(total);
}

/** One user who takes all that it can, in every way at once, and starts again when it is cut off. */
import { setTimeout as sleep } from "node:timers/promises";
import { connect, ConnectError, type Session } from "../../mod.ts";

const MiB = 2 ** 20;
const REST_MS = 20;
const LARGE = new Uint8Array(3.5 * MiB);
const MANY_OBJECTS = Array.from({ length: 500_000 }, () => ({}));
const seen = { opened: 0, turnedAway: 0, cutOff: 0 };

const times = <T>(length: number, make: (index: number) => T): T[] =>
  Array.from({ length }, (_, index) => make(index));

async function sendAndClose(session: Session, values: unknown[]): Promise<void> {
  await session.sendAll(values);
  await session.close();
}

/** Each way, and how many sessions use it at a time. */
const WAYS: [number, (session: Session) => Promise<unknown>][] = [
  [1, (session) => sendAndClose(session, times(2000, (number) => number))],
  [4, (session) => sendAndClose(session, [new Uint8Array(50_000)])],
  [18, (session) => {
    for (let name = 0; name < 16; name++) session.channel(`unread ${name}`).send(LARGE);
    return session.closed;
  }],
  [1, async (session) => {
    const letter = LARGE.subarray(0, 840_000);
    for (let at = 0; at < 319; at++) {
      await session.call("mail", [`absent ${at % 17}`, letter]).catch(() => {});
    }
    await session.close();
  }],
  [1, async (session) => {
    await session.call("join");
    await sleep(150);
    await session.close();
  }],
  [1, (session) => Promise.all(times(1000, () => session.call("large").then(() => {})))],
  [1, async (session) => {
    session.call("deaf", MANY_OBJECTS).catch(() => {});
    await session.call("join", null, { timeoutMs: 500 });
  }],
];

export function start(url: string): void {
  for (const [count, way] of WAYS) times(count, () => keepAt(url, way));
}

export function report(): typeof seen {
  return seen;
}

async function keepAt(url: string, way: (session: Session) => Promise<unknown>): Promise<void> {
  while (true) {
    try {
      const session = await connect(url, {
        credentials: "hostile",
        onError() {},
        onLost: ({ message }) => void (/its user held/.test(message) && seen.cutOff++),
      });
      seen.opened++;
      await way(session).finally(() => session.abort());
    } catch (error) {
      if (error instanceof ConnectError) seen.turnedAway++;
      await sleep(REST_MS);
    }
  }
}

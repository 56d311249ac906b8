/** Ordinary users, who check that each echo, broadcast and letter comes once and in order. */
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { type Channel, connect, type Session } from "../../mod.ts";

const SEND_EVERY_MS = 500;
const ARRIVE_EVERY_MS = 100;

interface Bystander {
  session: Session;
  sent: number;
  /** The latest number of each kind. */
  last: { echo: number; mail: number; news?: number };
}

const users: Bystander[] = [];
const faults: string[] = [];
let received = 0;

export async function dial(url: string, count: number): Promise<void> {
  for (let number = 0; number < count; number++) {
    const session = await connect(url, { credentials: `user ${number}`, onLost() {} });
    const user = { session, sent: 0, last: { echo: -1, mail: -1 } };
    users.push(user);
    check(user, "echo", session);
    for (const kind of ["mail", "news"] as const) check(user, kind, session.channel(kind));
    await session.call("join");
  }
}

/** Resolves to how many newcomers came meanwhile, and how many of them were turned away. */
export async function work(url: string, ms: number) {
  const end = performance.now() + ms;
  const sending = users.map(async (user, number) => {
    for (await sleep(number * SEND_EVERY_MS / users.length); performance.now() < end; user.sent++) {
      await user.session.send(user.sent);
      await user.session.call("mail", [`user ${number}`, user.sent]);
      await sleep(SEND_EVERY_MS);
    }
  }).map((sent) => sent.catch((error) => void faults.push(`${error}`)));
  let newcomers = 0, turnedAway = 0;
  while (performance.now() < end) {
    const credentials = `newcomer ${newcomers++}`;
    await connect(url, { credentials }).then((session) => session.close(), () => turnedAway++);
    await sleep(ARRIVE_EVERY_MS);
  }
  await Promise.all(sending);
  return { newcomers, turnedAway };
}

/** Waits for what is still on its way. Throws unless the ledger is exact. */
export async function settle(lastNews: number) {
  const isDone = ({ sent, last }: Bystander): boolean =>
    last.echo === sent - 1 && last.mail === sent - 1 && last.news === lastNews;
  while (faults.length === 0 && !users.every(isDone)) await sleep(10);
  assert.deepEqual(faults, []);
  const connected = users.filter(({ session }) => session.state === "connected").length;
  const reconnects = users.reduce((sum, { session }) => sum + session.stats.reconnects, 0);
  return { connected, reconnects, received };
}

async function check(
  { last }: Bystander,
  kind: keyof Bystander["last"],
  channel: Pick<Channel, "messages">,
): Promise<void> {
  try {
    for await (const number of channel.messages() as AsyncIterable<number>) {
      assert.equal(number, (last[kind] ?? number - 1) + 1, `a wrong ${kind}`);
      last[kind] = number;
      received++;
    }
  } catch (error) {
    faults.push(`${error}`);
  }
}

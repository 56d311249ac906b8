/** A process that starts from a SQLite file, and can fill it with a backlog. */
import { connect, type Protocol, serve, type Session, type Side } from "../../mod.ts";
import { sqliteStore } from "../../store/sqlite.ts";
import { liveBytes } from "./live_bytes.ts";
import { Tally } from "./tally.ts";

const MESSAGE_BYTES = 1000;
const SENDS_AT_ONCE = 1000;

const sessions: Session<Protocol, Side>[] = [];
const started = new Tally();

/** Resolves to the server's URL. A client's server is absent. */
export async function start(side: Side, url: string, file: string): Promise<string> {
  const store = sqliteStore(file);
  async function onSession(session: Session<Protocol, Side>): Promise<void> {
    sessions.push(session);
    started.add(1);
    for await (const _message of session);
  }
  if (side === "server") return (await serve(url, { store, onSession })).url;
  onSession(await connect(url, { store, name: "bench", startOffline: true }));
  return url;
}

/** Commits this many bytes of messages, spread over sessions whose peers are gone. */
export async function fill(bytes: number): Promise<void> {
  const message = crypto.getRandomValues(new Uint8Array(MESSAGE_BYTES));
  const each = bytes / MESSAGE_BYTES / sessions.length;
  for (const session of sessions) {
    for (let left = each; left > 0; left -= SENDS_AT_ONCE) {
      const length = Math.min(left, SENDS_AT_ONCE);
      await Promise.all(Array.from({ length }, () => session.send(message)));
    }
  }
}

/** Starts, and waits until the application has `count` sessions back. */
export async function restart(side: Side, url: string, file: string, count: number) {
  const liveBefore = await liveBytes();
  const residentBefore = Deno.memoryUsage().rss;
  const began = performance.now();
  await start(side, url, file);
  await started.reach(count);
  return {
    ms: performance.now() - began,
    liveBytes: await liveBytes() - liveBefore,
    residentBytes: Deno.memoryUsage().rss - residentBefore,
    backlogBytes: sessions.reduce((sum, session) => sum + session.sentCount * MESSAGE_BYTES, 0),
  };
}

/** A server with a rate limit, a user who floods it, and the other users. */
import { connect, serve, type Session } from "../../mod.ts";
import { quantile } from "../harness/statistics.ts";

const RATE_LIMIT = { messagesPerSecond: 2000, bytesPerSecond: 1e6, callsPerSecond: 500 };
/** What the application spends on each message and call of the flood. */
const WORK_MS = 0.05;
const FLOOD_SESSIONS = 4;
const FLOOD_CALLS = 256;
const OTHER_USERS = 8;
const PAUSE_MS = 2;
const READING = { id: 1, kind: "reading", value: 21.5, tags: ["a", "b"] };

const sessions: Session[] = [];

function work(): void {
  for (const end = performance.now() + WORK_MS; performance.now() < end;);
}

export async function listen(url: string, isLimited: boolean): Promise<string> {
  const server = await serve(url, {
    authenticate: (user) => user,
    userOf: (user) => user as string,
    rateLimit: isLimited ? RATE_LIMIT : undefined,
    onLost() {},
    methods: { echo: (input: unknown) => input, work },
    async onSession(session) {
      try {
        for await (const _ of session) work();
      } catch { /* The flood ends by aborting. */ }
    },
  });
  return server.url;
}

/** Resolves once the server has taken enough to have used up the first second's allowance. */
export async function startFlood(url: string): Promise<void> {
  const forEver = async (step: () => Promise<unknown>): Promise<void> => {
    while (await step().then(() => true, () => false));
  };
  const batch = Array(512).fill(READING);
  const calls = [];
  for (let count = 0; count < FLOOD_SESSIONS; count++) {
    const session = await connect(url, { credentials: "flood", onLost() {} });
    sessions.push(session);
    forEver(() => session.sendAll(batch));
    for (let call = 0; call < FLOOD_CALLS; call++) forEver(() => session.call("work", READING));
    calls.push(session.call("work", READING));
  }
  await Promise.all(calls);
}

export async function stopFlood(): Promise<void> {
  const flood = sessions.splice(0);
  for (const session of flood) session.abort();
  await Promise.allSettled(flood.map((session) => session.close()));
}

export async function dial(url: string): Promise<void> {
  for (let user = 0; user < OTHER_USERS; user++) {
    sessions.push(await connect(url, { credentials: `user ${user}` }));
  }
}

/** The users take turns, with pauses that keep each of them well inside the limit. */
export async function timeCalls(ms: number) {
  const times: number[] = [];
  for (const end = performance.now() + ms; times.length === 0 || performance.now() < end;) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    const start = performance.now();
    await sessions[times.length % sessions.length].call("echo", READING);
    times.push(1000 * (performance.now() - start));
  }
  return { p50: quantile(times, 0.5) };
}

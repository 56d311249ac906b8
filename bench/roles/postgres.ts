/** A server on Postgres, its clients, or a program that uses Postgres directly. */
// @ts-types="npm:@types/pg@^8.15.0"
import pg from "npm:pg@^8.16.0";
import { connect, createClient, serve, type Server, type Session } from "../../mod.ts";
import { postgresStore } from "../../store/postgres.ts";

const INSERT = "insert into notes (text) values ($1) returning id";
const TEXT = "x".repeat(64);
const IN_FLIGHT = 1_000;

const times = <T>(count: number, make: (index: number) => T): T[] =>
  Array.from({ length: count }, (_, index) => make(index));

let server: Server;
let queries = 0;
const idle: Session[] = [];

/** How many steps a second some loops make together. Each counts for `each`. */
async function rateOf(
  loops: number,
  ms: number,
  step: (loop: number) => Promise<unknown>,
  each = 1,
) {
  const startedAt = performance.now();
  let steps = 0;
  await Promise.all(times(loops, async (loop) => {
    for (; performance.now() - startedAt < ms; steps += each) await step(loop);
  }));
  return 1000 * steps / (performance.now() - startedAt);
}

export async function listen(url: string): Promise<string> {
  const store = await postgresStore(url);
  server = await serve("tcp://127.0.0.1:0", {
    store,
    onLost: (error) => error.discard(),
    async onSession(session) {
      for await (const _ of session.batches());
    },
    methods: {
      post: (text, context) =>
        store.once(
          context,
          async (transaction) => (await transaction.query(INSERT, [text])).rows[0],
        ),
      watch: (name: string, { after, signal }) => server.feed(name).read({ after, signal }),
    },
  });
  return server.url;
}

/** On ten connections, which is the size of the pool that `once` has. */
export async function insertDirectly(
  url: string,
  ms: number,
  isExplicit: boolean,
): Promise<number> {
  const pool = new pg.Pool({ connectionString: url, max: 10 });
  const rate = await rateOf(isExplicit ? 50 : 10, ms, async () => {
    if (!isExplicit) return await pool.query(INSERT, [TEXT]);
    const client = await pool.connect();
    await client.query("begin");
    await client.query(INSERT, [TEXT]);
    await client.query("commit");
    client.release();
  });
  await pool.end();
  return rate;
}

/** Each of 50 clients keeps eight calls in its outbox. */
export async function enqueue(url: string, ms: number): Promise<number> {
  const clients = times(50, () => createClient(url));
  const post = async (loop: number) =>
    await (await clients[loop % 50].enqueue("post", TEXT)).result;
  await Promise.all(times(50, post));
  const rate = await rateOf(8 * 50, ms, post);
  await Promise.all(clients.map((client) => client.close()));
  return rate;
}

function sendBurst(session: Session): Promise<void> {
  times(IN_FLIGHT, () => session.send(TEXT));
  return session.flush();
}

/** A message counts once the server has committed and acknowledged it. */
export async function send(url: string, ms: number): Promise<number> {
  await using session = await connect(url);
  return await rateOf(1, ms, () => sendBurst(session), IN_FLIGHT);
}

export function append(feeds: number, ms: number): Promise<number> {
  const all = times(feeds, (at) => server.feed(`${feeds}/${at}`));
  return rateOf(IN_FLIGHT, ms, (loop) => all[loop % feeds].append(TEXT));
}

/** Resolves to the rate of each tenth. */
export async function sendMany(url: string, total: number): Promise<number[]> {
  await using session = await connect(url);
  const rates = [];
  while (rates.length < 10) {
    const startedAt = performance.now();
    for (let sent = 0; sent < total / 10; sent += IN_FLIGHT) await sendBurst(session);
    rates.push(100 * total / (performance.now() - startedAt));
  }
  return rates;
}

/** The times from just before a commit until a client of the server at `url` has its message. */
export async function timeCommits(postgres: string, url: string, count: number): Promise<number[]> {
  const store = await postgresStore(postgres);
  await using writer = await serve([], { store });
  await using session = await connect(url);
  const name = crypto.randomUUID(), items = session.follow("watch", name), delays = [];
  while (delays.length <= count) {
    const arrived = items.next();
    // Long enough for the follower's server to have gone back to its slowest polling.
    await new Promise((resolve) => setTimeout(resolve, 200 + 100 * Math.random()));
    const committingAt = await store.once(crypto.randomUUID(), async (transaction) => {
      await writer.feed(name).append(TEXT, { transaction });
      return performance.now();
    });
    await arrived;
    delays.push(performance.now() - committingAt);
  }
  await items.return!();
  return delays.slice(1);
}

export async function makeFeeds(count: number): Promise<void> {
  await Promise.all(times(count, (at) => server.feed(`idle/${at}`).append(TEXT)));
}

export async function openIdle(url: string, count: number): Promise<void> {
  while (idle.length < count) {
    await Promise.all(times(Math.min(50, count), async () => {
      const session = await connect(url);
      await session.follow("watch", `idle/${idle.push(session) - 1}`).next();
    }));
  }
}

export async function countQueries(ms: number): Promise<number> {
  const { query } = pg.Client.prototype;
  pg.Client.prototype.query = function (this: pg.Client, ...args: unknown[]) {
    queries++;
    return Reflect.apply(query, this, args);
  } as typeof query;
  queries = 0;
  await new Promise((resolve) => setTimeout(resolve, ms));
  pg.Client.prototype.query = query;
  return 1000 * queries / ms;
}

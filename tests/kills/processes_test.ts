/** Messages, a feed and a mailbox, while real processes are killed at random moments. */
import assert from "node:assert/strict";
import { statSync, writeFileSync } from "node:fs";
import { connect } from "../../mod.ts";
import { PATIENCE_MS, range, sleep, take, test, until } from "../support/pair.ts";
import { postgresMissing, startPostgres } from "../support/postgres.ts";
import { program, seeded, unusedUrl } from "../support/programs.ts";
import { tempFolder } from "../support/runtime.ts";
import { startValkey, valkeyMissing } from "../support/valkey.ts";
import { ValkeyCluster } from "../support/valkey_shards.ts";
import { rounds, SEED } from "./flags.ts";
import { readLines } from "./log.ts";

const KILLS_PER_ROUND = 50;
const LOGS = ["handled", "echoed", "mailed", "followed"];
const leaseMs = 1_000;

/** The browsers have the last tenth of the kills. `start` gives a round its database, if it has one. */
const STORES = {
  "SQLite": { share: 0.3, servers: 1 },
  "Valkey": {
    share: 0.2,
    servers: 2,
    isMissing: valkeyMissing,
    async start(stack) {
      const valkey = stack.use(await startValkey());
      return { urls: valkey.url, options: { leaseMs }, kill: () => valkey.restart() };
    },
  },
  "Postgres": {
    share: 0.2,
    servers: 2,
    isMissing: postgresMissing,
    async start(stack) {
      const postgres = stack.use(await startPostgres());
      return { postgres: postgres.url, options: { leaseMs }, kill: () => postgres.restart() };
    },
  },
  "Valkey Cluster": {
    share: 0.2,
    servers: 2,
    isMissing: valkeyMissing,
    async start(stack, random) {
      const cluster = stack.use(await ValkeyCluster.start());
      const kill = async () =>
        await cluster.failOver((await cluster.primaries())[Math.floor(3 * random())]);
      return { urls: cluster.urls, options: { leaseMs, cluster: true, replicas: 1 }, kill };
    },
  },
};

for (const [name, store] of Object.entries(STORES)) {
  for (const [round, kills] of rounds(store.share, KILLS_PER_ROUND).entries()) {
    const title = `nothing is lost or reordered in ${kills} kills on ${name} (round ${round})`;
    if (store.isMissing) Deno.test.ignore(title, () => {});
    else test(title, () => play(store, kills, seeded(1000 * SEED + round)), 10 * PATIENCE_MS);
  }
}

async function play(store, kills, random) {
  using folder = tempFolder();
  await using stack = new AsyncDisposableStack();
  const database = await store.start?.(stack, random);
  const urls = range(store.servers).map(unusedUrl);
  const linesOf = (log) => readLines(`${folder.path}/${log}`);
  for (const log of [...LOGS, "accepted"]) writeFileSync(`${folder.path}/${log}`, "");

  const starters = [
    () => ["client", { urls: random() < 0.5 ? urls : urls.toReversed() }],
    ...urls.map((url) => () => ["server", { url, database }]),
  ];
  function start(at) {
    const [role, setUp] = starters[at]();
    const json = JSON.stringify({ ...setUp, folder: folder.path });
    return stack.use(program(`tests/kills/${role}.ts`, [json], { input: null }));
  }
  const running = starters.map((_, at) => start(at));
  const listening = () => Promise.all(running.slice(1).map((server) => server.url()));
  async function kill(at) {
    const { code, stderr } = await running[at].kill("SIGKILL");
    assert.deepEqual([code, stderr], [137, ""]);
  }

  for (let left = kills; left > 0; left--) {
    // Some die while they start up and recover, and the others in full flow.
    if (random() < 0.25) await sleep(500 * random());
    else {
      const size = () => statSync(`${folder.path}/handled`).size;
      const before = size();
      await until(() => size() > before);
      await sleep(100 * random());
    }
    // A server that finds no database at its start exits.
    if (database && random() < 0.1) await listening().then(database.kill);
    else {
      const at = Math.floor(random() * running.length);
      if (at === 0 && random() < 0.5) await running[0].write("\n").then(() => running[0].done);
      await kill(at);
      running[at] = start(at);
    }
  }

  await running[0].endInput();
  const total = Number((await running[0].sees(/sent (\d+)\n/))[1]);
  const numbersOf = (log) => linesOf(log).filter(([n]) => n !== "start").map(([n]) => Number(n));
  await until(() => LOGS.every((log) => numbersOf(log).includes(total - 1)));
  await kill(0);

  // The client sends its `sentCount`, so a message that it had lost would be accepted again.
  const accepted = numbersOf("accepted");
  assert.deepEqual(
    accepted,
    [...new Set(accepted)],
    "the client lost a message that it had accepted",
  );
  // What a process had not finished comes again, so each log may go back. None may skip ahead.
  for (const log of LOGS) assert.deepEqual([...new Set(numbersOf(log))], range(total), log);
  for (const [number, count] of [...linesOf("handled"), ...linesOf("echoed")]) {
    if (number !== "start") assert.equal(Number(count), Number(number) + 1);
  }
  assert.equal(new Set(linesOf("handled").map(([, , id]) => id)).size, 1, "the session was lost");
  linesOf("echoed").reduce(([previous], line) => {
    const follows = [previous, line[0]].includes("start") || line[0] - previous === 1;
    assert.ok(follows, `one process read echo ${line[0]} after ${previous}`);
    return line;
  });

  // The follower kept its cursor, so it has read the feed exactly.
  await listening();
  await using reader = await connect(urls, { credentials: "reader" });
  const feed = await take(reader.follow("read"), linesOf("followed").length);
  assert.deepEqual(linesOf("followed"), feed.map(({ value, cursor }) => [`${value}`, cursor]));
  await reader.close();
  for (let at = 1; at < running.length; at++) await kill(at);
  console.log(`${total} messages, ${numbersOf("handled").length - total} handled again`);
}

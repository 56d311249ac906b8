import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { connect } from "../../mod.ts";
import { PATIENCE_MS, range, sleep, test } from "../support/pair.ts";
import { program, seeded, unusedUrl } from "../support/programs.ts";
import { tempFolder } from "../support/transports.ts";
import { startValkey, valkeyMissing } from "../support/valkey.ts";

const CLIENTS = 100;
const FAULTS = ["kill", "pause", "kill", "kill", "pause", "pause", "kill", "pause", "kill"];
/** Longer than the servers' lease, and than three heartbeats. */
const PAUSE_MS = 2000;

(valkeyMissing ? Deno.test.ignore : test)(
  "100 clients lose nothing while three servers are killed, paused and restarted",
  async () => {
    using folder = tempFolder();
    await using valkey = await startValkey();
    await using stack = new AsyncDisposableStack();
    const logPath = `${folder.path}/log`;
    const urls = range(3).map(unusedUrl);
    const started = [];
    async function start(url) {
      const args = [url, valkey.url, logPath, `server ${started.length}`, CLIENTS];
      const server = program("tests/fixtures/cluster_server.ts", args, { input: null });
      stack.defer(async () => {
        const { stderr } = await server.kill("SIGKILL");
        await server.endInput();
        if (stderr) console.error(stderr);
      });
      started.push(server);
      await server.url();
      return server;
    }
    const servers = await Promise.all(urls.map(start));

    const failures = [];
    const run = (task) => task().catch((error) => failures.push(error));
    let sending = true;
    const clients = await Promise.all(
      range(CLIENTS).map(async (index) => {
        const ownOrder = range(3).map((at) => urls[(index + at) % 3]);
        const session = await connect(ownOrder, { heartbeatMs: 400 });
        stack.defer(() => (session.abort(), session.close().catch(() => {})));
        const news = {};
        run(async () => {
          for (; sending; await sleep(100)) await session.send(session.sentCount + 1);
        });
        run(async () => {
          for await (const number of session) assert.equal(number, session.receivedCount);
        });
        run(async () => {
          for await (const [name, number] of session.channel("news")) {
            assert.equal(number, news[name] ?? 0, `a broadcast of ${name}`);
            news[name] = number + 1;
          }
        });
        return { session, news };
      }),
    );
    async function everyClient(condition) {
      for (
        const deadline = Date.now() + 2 * PATIENCE_MS;
        !clients.every(condition);
        await sleep(20)
      ) {
        if (failures.length > 0) throw failures[0];
        assert.ok(Date.now() < deadline, `never true: ${condition}`);
      }
    }
    await everyClient(({ news }) => Object.keys(news).length === 3);

    const random = seeded(7);
    for (const fault of FAULTS) {
      const at = Math.floor(random() * 3);
      if (fault === "kill") {
        await servers[at].kill("SIGKILL");
        await sleep(random() * 1000);
        servers[at] = await start(urls[at]);
      } else {
        servers[at].kill("SIGSTOP");
        await sleep(PAUSE_MS);
        servers[at].kill("SIGCONT");
      }
      await sleep(200 + random() * 600);
      if (failures.length > 0) throw failures[0];
    }
    sending = false;
    await Promise.all(servers.map((server) => server.endInput().then(() => server.sees(/quiet/))));
    await everyClient(({ session }) => session.receivedCount === session.sentCount);

    const log = readFileSync(logPath, "utf8").trimEnd().split("\n").map((line) => JSON.parse(line));
    const handled = {};
    const broadcast = {};
    let repeats = 0;
    for (const { id, count, name, number, queued } of log) {
      if (name) {
        assert.equal(queued, CLIENTS);
        broadcast[name] = number + 1;
        continue;
      }
      assert.equal(count, number, "a message has the same receivedCount every time");
      if (number <= handled[id]) repeats++;
      else assert.equal(number, handled[id] = (handled[id] ?? 0) + 1);
    }
    // A server may have died between a broadcast and its entry in the log. Then all or none got it.
    await everyClient(({ news }) =>
      Object.keys({ ...broadcast, ...news }).every((name) =>
        news[name] >= (broadcast[name] ?? 0) && news[name] === clients[0].news[name]
      )
    );
    for (const { session } of clients) assert.equal(handled[session.id], session.sentCount);
    assert.deepEqual(failures, []);
    for (const server of started) assert.equal((await server.kill("SIGKILL")).stderr, "");

    const sum = (numbers) => numbers.reduce((a, b) => a + b);
    const reconnects = sum(clients.map(({ session }) => session.stats.reconnects));
    assert.ok(reconnects >= CLIENTS, `${reconnects} reconnects`);
    console.log({
      messages: sum(Object.values(handled)),
      broadcasts: sum(Object.values(clients[0].news)),
      repeats,
      reconnects,
    });
  },
  10 * PATIENCE_MS,
);

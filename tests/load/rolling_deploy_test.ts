import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { connect, createClient } from "../../mod.ts";
import { nginxMissing, startNginx } from "../support/nginx.ts";
import { PATIENCE_MS, range, sleep, test, until } from "../support/pair.ts";
import { freePort } from "../support/ports.ts";
import { program, seeded } from "../support/programs.ts";
import { tempFolder } from "../support/runtime.ts";
import { startValkey, valkeyMissing } from "../support/valkey.ts";

const CLIENTS = 200;
const ROOM_SIZE = 5;
const DEPLOYS = 10;

(valkeyMissing || nginxMissing ? Deno.test.ignore : test)(
  "ten rolling deploys behind nginx fail no call or connect, and lose and repeat nothing",
  async () => {
    using folder = tempFolder();
    await using valkey = await startValkey(["--appendfsync", "no"]);
    await using stack = new AsyncDisposableStack();
    const logPath = `${folder.path}/log`;
    const urls = range(3).map(() => `ws://127.0.0.1:${freePort()}`);
    async function start(url) {
      const args = [url, valkey.url, logPath];
      const server = stack.use(program("tests/fixtures/deployed_server.ts", args));
      await server.url();
      const health = await fetch(`${url.replace("ws", "http")}/health`);
      assert.equal(health.status, 200, await health.text());
      return server;
    }
    const servers = await Promise.all(urls.map(start));
    const nginx = stack.use(await startNginx(urls));

    const failures = [];
    const fail = (error) => failures.push(error);
    const random = seeded(15);
    const loops = [];
    let running = true;
    /** Repeats a step until the deploys are over, and counts those that succeed. */
    function repeat(counts, name, pauseMs, step) {
      counts[name] = 0;
      loops.push(
        (async () => {
          for (; running; counts[name]++) {
            await sleep(random() * pauseMs);
            await step(counts[name]);
          }
        })().catch(fail),
      );
    }

    async function open(index) {
      const options = { onLost: fail, onError: fail };
      if (index % 2) return connect(nginx.url, options).then((session) => [session, session]);
      const { promise, resolve } = Promise.withResolvers();
      const client = createClient(nginx.url, { ...options, onSession: resolve });
      return [client, await promise];
    }
    const clients = await Promise.all(
      range(CLIENTS).map(async (index) => {
        const [caller, session] = await open(index);
        const room = `room ${Math.floor(index / ROOM_SIZE)}`;
        await caller.call("join", room);
        return { caller, session, room, done: {}, echoes: [], heard: {} };
      }),
    );
    stack.defer(() => {
      running = false;
      return Promise.allSettled(clients.map(({ caller }) => caller.close()));
    });
    for (const { caller, session, room, done, echoes, heard } of clients) {
      (async () => {
        for await (const number of session) echoes.push(number);
      })().catch(fail);
      (async () => {
        for await (const [id, number] of session.channel("room")) (heard[id] ??= []).push(number);
      })().catch(fail);
      repeat(done, "message", 1000, (number) => session.send(number));
      repeat(done, "say", 3000, async (number) => {
        assert.equal(await caller.call("say", { room, number }), ROOM_SIZE);
      });
      repeat(done, "work", 1000, async (number) => {
        assert.equal(await caller.call("work", { number, ms: random() * 500 }), number);
      });
      repeat(done, "count", 4000, async (number) => {
        const items = caller.stream("count", { number, ms: random() * 200 });
        assert.deepEqual(await Array.fromAsync(items), [0, 1, 2]);
      });
    }
    const newcomers = {};
    repeat(newcomers, "connects", 50, async () => {
      await using session = await connect(nginx.url, { onLost: fail });
      assert.equal(await session.call("ping"), "pong");
    });

    for (let deploy = 0; deploy < DEPLOYS * urls.length && failures.length === 0; deploy++) {
      const at = deploy % urls.length;
      const { code, stderr } = await servers[at].kill("SIGTERM");
      assert.deepEqual({ code, stderr }, { code: 0, stderr: "" });
      servers[at] = await start(urls[at]);
    }
    running = false;
    await Promise.all(loops);
    assert.deepEqual(failures, []);

    const saidIn = (room) => clients.filter((client) => client.room === room);
    await until(() =>
      clients.every(({ echoes, done, heard, room }) =>
        echoes.length >= done.message &&
        saidIn(room).every((other) => heard[other.session.id]?.length >= other.done.say)
      )
    );
    const ledger = Map.groupBy(
      readFileSync(logPath, "utf8").trim().split("\n").map((line) => line.split(" ")),
      ([id, what]) => `${id} ${what}`,
    );
    for (const { session, room, done, echoes, heard } of clients) {
      for (const [what, count] of Object.entries(done)) {
        const entries = ledger.get(`${session.id} ${what}`);
        const ran = entries.map((entry) => Number(entry[2]));
        const odd = ran.findIndex((number, at) => number !== at);
        assert.deepEqual(ran, range(count), entries.slice(odd - 2, odd + 2).join("\n"));
      }
      assert.deepEqual(echoes, range(done.message));
      const said = saidIn(room).map((other) => [other.session.id, range(other.done.say)]);
      assert.deepEqual(heard, Object.fromEntries(said));
      assert.ok(session.stats.reconnects >= DEPLOYS, `it moved ${session.stats.reconnects} times`);
    }
    assert.ok(newcomers.connects >= DEPLOYS, `only ${newcomers.connects} newcomers`);
    assert.deepEqual(failures, []);
  },
  9 * PATIENCE_MS,
);

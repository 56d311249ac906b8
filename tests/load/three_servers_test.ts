/** Feeds, mailboxes and presence on three real server processes that share one Valkey. */
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { createClient } from "../../mod.ts";
import { startServer } from "../fixtures/users_server.ts";
import { range, rejection, sleep, test, until } from "../support/pair.ts";
import { program, seeded, unusedUrl } from "../support/programs.ts";
import { tempFolder } from "../support/runtime.ts";
import { startValkey, valkeyMissing } from "../support/valkey.ts";

function threeServersTest(name, body) {
  if (valkeyMissing) return Deno.test.ignore(name, () => {});
  test(name, async () => {
    await using stack = new AsyncDisposableStack();
    const valkey = stack.use(await startValkey(["--appendonly", "no"]));
    const logPath = `${stack.use(tempFolder()).path}/log`;
    const urls = range(3).map(unusedUrl);
    const errors = [];
    writeFileSync(logPath, "");
    const stop = async (index, signal) => {
      const { stderr } = await servers[index].kill(signal);
      if (stderr) errors.push(stderr);
    };
    const start = async (url) => {
      const server = program("tests/fixtures/users_server.ts", [
        "listen",
        url,
        valkey.url,
        logPath,
      ]);
      stack.defer(() => server.kill("SIGKILL"));
      await server.url();
      return server;
    };
    const servers = await Promise.all(urls.map(start));
    await body({
      urls,
      stop,
      async restart(index, signal) {
        await stop(index, signal);
        servers[index] = await start(urls[index]);
      },
      /** A server that listens on nothing, as a worker that only writes would be. */
      async worker() {
        const worker = await startServer([], valkey.url, logPath);
        stack.defer(() => worker.shutdown({ timeoutMs: 0 }));
        return worker;
      },
      /** A client that tries the servers from this one on. */
      client(first, { urls: own = range(3).map((at) => urls[(first + at) % 3]), ...options }) {
        const client = createClient(own, { onError: (error) => errors.push(error), ...options });
        stack.defer(() => client.close({ timeoutMs: 0 }));
        return client;
      },
      undelivered: () => readFileSync(logPath, "utf8").split("\n").slice(0, -1),
    });
    await Promise.all(range(3).map((index) => stop(index, "SIGKILL")));
    assert.deepEqual(errors, []);
  }, 300_000);
}

threeServersTest(
  "100 followers read a feed whole through cuts, kills and deploys",
  async (cluster) => {
    const [MESSAGES, ROUNDS] = [20_000, 8];
    const random = seeded(1);
    const feed = (await cluster.worker()).feed("f", { maxMessages: 15_000 });
    const clients = range(101).map((index) => cluster.client(index, { credentials: `u${index}` }));
    const stalled = clients.pop().follow("read", "f");
    const counts = clients.map(() => 0);
    const followed = Promise.all(clients.map(async (client, index) => {
      for await (const { value } of client.follow("read", "f")) {
        assert.equal(value, counts[index]++);
      }
    }));
    const write = async () => {
      for (let round = 0, next = 0; round < ROUNDS; round++) {
        const before = next;
        const fault = round > 0 && cluster.restart(round % 3, round % 2 ? "SIGKILL" : "SIGTERM");
        for (; next < (round + 1) * MESSAGES / ROUNDS; await sleep(20)) {
          await Promise.all(range(100).map(() => feed.append(next++)));
          clients[Math.floor(random() * clients.length)].reconnect();
        }
        await (fault || stalled.next());
        await until(() => counts.every((count) => count > before));
      }
      await feed.end();
    };
    await Promise.all([followed, write()]);
    assert.deepEqual(new Set(counts), new Set([MESSAGES]));
    assert.equal((await rejection(Array.fromAsync(stalled))).code, "feed-gap");
  },
);

threeServersTest(
  "10,000 messages to 200 devices are each acknowledged or reported, in order",
  async (cluster) => {
    const [DEVICES, EACH, ABSENT] = [200, 50, 10];
    const random = seeded(2);
    const pick = (bound) => Math.floor(random() * bound);
    const worker = await cluster.worker();
    const devices = range(DEVICES).map((index) => ({
      name: `d${index}`,
      got: new Set(),
      runs: [],
    }));
    const come = (device) => {
      const onSession = async (session) => {
        const run = [];
        device.session = session;
        device.runs.push(run);
        await (async () => {
          for await (const number of session) run.push(number), device.got.add(number);
        })().catch(() => {});
      };
      device.client = cluster.client(pick(3), { credentials: device.name, onSession });
    };
    const present = devices.slice(ABSENT);
    present.forEach(come);
    const returns = [];
    for (const number of range(EACH)) {
      if (number % 15 === 10) await cluster.restart(Math.floor(number / 15), "SIGTERM");
      await Promise.all(
        devices.map(({ name }) => worker.user(name).send(number, { ttlMs: 6_000 })),
      );
      for (const device of range(12).map(() => present[pick(present.length)])) {
        const { client, session } = device, fault = pick(3);
        if (fault === 0) client?.reconnect();
        else if (fault === 1) session?.abort();
        else if (client) {
          device.client = undefined;
          returns.push(
            client.close({ timeoutMs: 500 }).then(() => sleep(pick(1_000))).then(() =>
              come(device)
            ),
          );
        }
      }
      await sleep(50);
    }
    await Promise.all(returns);
    const isDone = () => {
      const reported = new Set(cluster.undelivered());
      return devices.every(({ name, got }) =>
        range(EACH).every((number) => got.has(number) || reported.has(`${name} ${number}`))
      );
    };
    for (const deadline = Date.now() + 120_000; !isDone(); await sleep(200)) {
      assert.ok(
        Date.now() < deadline,
      );
    }

    const lines = cluster.undelivered().map((line) => line.split(" "));
    for (const { name, got, runs } of devices) {
      const reported = lines.flatMap(([user, number]) => user === name ? [Number(number)] : []);
      for (const numbers of [...runs, [...got], reported]) {
        assert.deepEqual(numbers, [...new Set(numbers)].sort((a, b) => a - b), name);
      }
    }
    const taken = devices.reduce((sum, { got }) => sum + got.size, 0);
    const sessions = devices.reduce((sum, { runs }) => sum + runs.length, 0);
    console.log(`${taken} taken by ${sessions} sessions, and ${lines.length} reported`);
    assert.ok(lines.length >= ABSENT * EACH && taken > 5_000 && sessions > 300);
  },
);

threeServersTest("presence agrees on all servers after one is killed", async (cluster) => {
  const { urls } = cluster;
  const views = [0, 1].map((index) => {
    const client = cluster.client(index, { credentials: `watcher ${index}`, urls: [urls[index]] });
    const view = { present: new Set(), left: [] };
    (async () => {
      for await (const { reset, joined, left } of client.follow("who")) {
        if (reset) view.present.clear();
        joined.forEach((user) => view.present.add(user));
        left.forEach((user) => view.present.delete(user));
        view.left.push(...left);
      }
    })().catch(() => {});
    return view;
  });
  const movers = range(30).map((index) => cluster.client(index, { credentials: `mover ${index}` }));
  const stranded = range(5).map((index) => `stranded ${index}`);
  for (const credentials of stranded) cluster.client(2, { credentials, urls: [urls[2]] });
  await until(() => views.every(({ present }) => present.size === 37));

  for (const mover of movers) mover.reconnect();
  await cluster.stop(2, "SIGKILL");
  await until(() => views.every(({ present }) => stranded.every((user) => !present.has(user))));
  assert.deepEqual(views[0].present, views[1].present);
  for (const { present, left } of views) {
    assert.deepEqual([present.size, left.sort()], [32, stranded]);
  }
});

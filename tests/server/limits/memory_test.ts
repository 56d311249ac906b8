/** Loads that would exhaust a small heap, each in a process that has one. */
import assert from "node:assert/strict";
import { IDLE_ENDED_SESSIONS } from "../../../server_limits.ts";
import { fittedDefaults } from "../../../server/limits/fitted_defaults.ts";
import { MiB, test } from "../../support/pair.ts";
import { IMPORT, ROOT, run } from "../../support/programs.ts";

const SQLITE = `import { sqliteStore } from "${new URL("store/sqlite.ts", ROOT)}";
  const store = sqliteStore("server.db", { survivePowerLoss: false });`;

const withHeap = (megabytes) => ["-RW", `--v8-flags=--expose-gc,--max-old-space-size=${megabytes}`];

test("clients that each name 4,096 channels are turned away before the heap fills", async () => {
  const output = await run(
    `${IMPORT}
    import { encode } from "${new URL("codec/encode.ts", ROOT)}";
    import { FrameType } from "${new URL("codec/frame.ts", ROOT)}";
    import * as wire from "${new URL("tests/support/wire.ts", ROOT)}";
    let done;
    const server = await serve("tcp://127.0.0.1:0", {
      maxBufferedBytes: 8 * 2 ** 20,
      onSession: (session) => session[Symbol.asyncIterator]().next().then(done, () => {}),
    });
    const opens = Array.from({ length: 4096 }, (_, at) =>
      wire.frame(FrameType.OPEN, [2 + at], encode("channel " + at)));
    const last = wire.dataFrame({ lane: 0, offset: 0, first: 0, count: 1 }, encode(0));
    for (let client = 0; client < 40; client++) {
      const conn = await wire.dial(server);
      const bytes = wire.join(wire.hello({ id: "c" + client }), wire.OPENING, ...opens, last);
      ReadableStream.from([bytes]).pipeTo(conn.writable, { preventClose: true }).catch(() => {});
      await new Promise((resolve) => wire.lastWords(conn).then(done = resolve));
    }
    console.log(server.sessions.size);
    await server.shutdown({ timeoutMs: 0 });`,
    withHeap(128),
  );
  assert.ok(Number(output) >= 1 && Number(output) <= 2, `it has ${output} sessions`);
});

test("1,024 concurrent broadcasts to 900 stored members fit in a small heap", async () => {
  const output = await run(
    `${IMPORT} ${SQLITE}
    const server = await serve("tcp://127.0.0.1:0", { store, onSession() {} });
    const group = server.group("all");
    const clients = await Promise.all(Array.from({ length: 900 }, () => connect(server.url)));
    await Promise.all([...server.sessions].map((session) => group.add(session)));
    const counts = await Promise.all(Array.from({ length: 1024 }, () => group.send("hi")));
    for (const client of clients) for await (const _ of client) if (client.receivedCount === 1024) break;
    console.log(new Set(counts));
    await Promise.all(clients.map((client) => client.close()));
    await server.shutdown();`,
    withHeap(256),
  );
  assert.equal(output, "Set(1) { 900 }\n");
});

for (const kind of ["", "async"]) {
  test(`1,024 calls of ${kind ? "an async" : "a plain"} method make 1 MB results no faster than they leave`, async () => {
    const output = await run(`${IMPORT}
      let made = 0, taken = 0, most = 0;
      const large = ${kind} () => (most = Math.max(most, ++made - taken), new Uint8Array(1e6));
      await using server = await serve("tcp://127.0.0.1:0", { methods: { large } });
      await using client = await connect(server.url);
      await Promise.all(Array.from({ length: 1024 }, () => client.call("large").then(() => taken++)));
      console.log(most);`);
    assert.ok(Number(output) <= 64, `${output} results were in memory at once`);
  });
}

test("sessions that closed with a message unread leave memory, and wait in the store", async () => {
  const ENDED = IDLE_ENDED_SESSIONS + 100;
  const output = await run(
    `${IMPORT} ${SQLITE}
    const turn = () => new Promise((resolve) => setTimeout(resolve, 1));
    const sessions = [];
    const first = await serve("tcp://127.0.0.1:0", {
      store,
      onSession: (session) => void sessions.push(new WeakRef(session)),
      onError: (error) => console.log(/were not read/.test(error.message)),
    });
    for (let number = 0; number < ${ENDED}; number++) {
      const client = await connect(first.url);
      await client.send(number);
      await client.close();
    }
    do await turn().then(() => gc()); while (sessions.filter((held) => held.deref()).length > ${
      IDLE_ENDED_SESSIONS + 1
    });
    await first.shutdown();
    const read = new Set();
    await using second = await serve("tcp://127.0.0.1:0", {
      store,
      async onSession(session) {
        for await (const number of session) read.add(number);
      },
    });
    while (read.size < ${ENDED}) await turn();
    console.log(read.size);`,
    withHeap(128),
  );
  assert.equal(output, `true\n${ENDED}\n`);
});

test("the default limits keep a small heap from filling with the inputs of calls", async () => {
  const output = await run(
    `${IMPORT}
    const server = await serve("tcp://127.0.0.1:0", {
      methods: { hold: (input, { signal }) => new Promise((done) => signal.onabort = () => done(input)) },
    });
    const input = Array.from({ length: 100_000 }, () => ({}));
    const clients = [];
    try {
      while (true) {
        const client = await connect(server.url);
        clients.push(client);
        client.call("hold", input).catch(() => {});
        await client.call("none").catch(() => {});
      }
    } catch (error) {
      console.log(error.message);
    }
    for (const client of clients) client.abort();
    await server.shutdown({ timeoutMs: 0 });`,
    withHeap(128),
  );
  assert.match(output, /it holds its limit of [\d,]+ bytes \(maxBufferedBytes\)/);
});

test("the default limits fit the heap and half of the memory, and never grow", () => {
  const fitted = (heap, total) =>
    Object.values(fittedDefaults({ heap: heap * MiB, total: total * MiB }));
  assert.deepEqual(fitted(Infinity, 64_000), [2048 * MiB, 1024 * MiB, 100_000]);
  assert.deepEqual(fitted(512, 64_000), [256 * MiB, 128 * MiB, 16_384]);
  assert.deepEqual(fitted(4096, 512), [128 * MiB, 64 * MiB, 8_192]);
});

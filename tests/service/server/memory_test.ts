/** Loads that would exhaust a small heap, each in a process that has one. */
import assert from "node:assert/strict";
import { test } from "../../support/pair.ts";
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
  const output = await run(
    `${IMPORT} ${SQLITE}
    const turn = () => new Promise((resolve) => setTimeout(resolve, 1));
    const sessions = [], warnings = [];
    console.warn = (text) => warnings.push(text);
    const first = await serve("tcp://127.0.0.1:0", {
      store,
      onSession: (session) => void sessions.push(new WeakRef(session)),
    });
    for (let number = 0; number < 300; number++) {
      const client = await connect(first.url);
      await client.send(number);
      await client.close();
    }
    do await turn().then(() => gc()); while (sessions.filter((held) => held.deref()).length > 1);
    await first.shutdown();
    const read = new Set();
    await using second = await serve("tcp://127.0.0.1:0", {
      store,
      async onSession(session) {
        for await (const number of session) read.add(number);
      },
    });
    while (read.size < 300) await turn();
    console.log(JSON.stringify(warnings));`,
    withHeap(128),
  );
  const warnings = JSON.parse(output);
  assert.equal(warnings.length, 1);
  assert.match(warnings[0], /has ended with messages that were not read/);
});

/** What only a process of its own can show. */
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { FRAME_COST } from "../../limits.ts";
import { stage, take, test } from "../support/pair.ts";
import { IMPORT, ROOT, run } from "../support/programs.ts";

/** Runs a file's first example with the library served over HTTP. */
async function runExample(path) {
  await using files = Deno.serve(
    { hostname: "127.0.0.1", port: 0, onListen() {} },
    (request) => new Response(readFileSync(new URL(`.${new URL(request.url).pathname}`, ROOT))),
  );
  const host = `127.0.0.1:${files.addr.port}`;
  const example = /```ts\n(.*?)```/s.exec(readFileSync(new URL(path, ROOT), "utf8"))[1]
    .replaceAll(/^ \* ?/gm, "")
    .replace(/from "[^"]+"/, `from "http://${host}/mod.ts"`);
  return await run(example, [`--allow-import=${host}`, `--reload=http://${host}`]);
}

test("the first example runs by http:// URL, with no config and only network permission", async () => {
  assert.equal(await runExample("mod.ts"), '{ hello: "world" }\n');
});

test("send, close and exit delivers the last message", async () => {
  let received;
  await using t = await stage({ onSession: (session) => received = take(session, 1) });
  await run(`${IMPORT}
    const session = await connect("${t.server.url}");
    session.send("last words");
    await session.close();
    Deno.exit(0);`);
  assert.deepEqual(await received, ["last words"]);
});

test("a peer that reads no results cannot make the server keep its decoded requests", async () => {
  const output = await run(
    `${IMPORT}
    import { encode } from "${new URL("codec/encode.ts", ROOT)}";
    import { dataFrame, dial, hello } from "${new URL("tests/support/wire.ts", ROOT)}";
    const inputs = [];
    const server = await serve("tcp://127.0.0.1:0", {
      methods: { note: (input) => inputs.push(new WeakRef(input)) },
    });
    using conn = await dial(server);
    await conn.write(hello({ windowBytes: 1 }));
    const request = encode([1, 0, "note", {}]);
    for (let first = 0; first < 20; first++) {
      const offset = first * (${FRAME_COST} + request.length);
      await conn.write(dataFrame({ lane: 1, offset, first, count: 1 }, request));
    }
    do await new Promise((resolve) => setTimeout(resolve, 5)); while (inputs.length < 20);
    gc();
    console.log(inputs.filter((input) => input.deref()).length);
    await server.shutdown({ timeoutMs: 0 });`,
    ["--v8-flags=--expose-gc"],
  );
  assert.ok(Number(output) <= 1, `it keeps ${output}`);
});

test("once everything is closed, in whatever way, the process exits by itself", async () => {
  const output = await run(`${IMPORT}
    const methods = { echo: (input) => input, never: () => new Promise(() => {}) };
    const server = await serve("tcp://127.0.0.1:0", { methods, onSession() {}, onError() {} });
    const [closed, aborted, left] = await Promise.all([1, 2, 3].map(() => connect(server.url, { onLost() {} })));
    await closed.call("echo", 1, { timeoutMs: 60_000 });
    await closed.close();
    aborted.send("unread");
    aborted.abort();
    const client = createClient(server.url);
    await client.call("echo");
    await client.close();
    left.call("never", 0, { timeoutMs: 60_000 }).catch(() => {});
    await left.call("echo");
    await server.shutdown({ timeoutMs: 10 });
    await connect(server.url).catch(() => {});
    const offline = await connect(server.url, { startOffline: true });
    await offline.close();
    const done = performance.now();
    addEventListener("unload", () => console.log(performance.now() - done));`);
  assert.ok(Number(output) < 1_000, `it stayed for ${output} ms`);
});

test("a streamed HTTP link can still be replaced after a garbage collection", async () => {
  const source = `${IMPORT}
    const calm = { heartbeatMs: 1e6 };
    await using server = await serve("ws://127.0.0.1:0", { ...calm, methods: { echo: (x) => x } });
    await using session = await connect(server.url, { ...calm, transports: ["http"] });
    await session.call("echo");
    gc();
    session.reconnect();
    console.log(await session.call("echo", "back"));`;
  assert.equal(await run(source, ["-A", "--v8-flags=--expose-gc"]), "back\n");
});

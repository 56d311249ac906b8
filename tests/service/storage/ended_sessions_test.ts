import assert from "node:assert/strict";
import { inspectStore } from "../../../store/sqlite.ts";
import { valkeyStore } from "../../../store/valkey.ts";
import { captureConsole } from "../../support/console.ts";
import { handedBack, test, until } from "../../support/pair.ts";
import { IMPORT, ROOT, run } from "../../support/programs.ts";
import { site } from "../../support/site.ts";
import { SteadyClock } from "../../support/steady_clock.ts";
import { startValkey, valkeyMissing } from "../../support/valkey.ts";

const keepLostMs = 60_000;
const DELETED = /were deleted, 60,000 ms after it ended \(keepLostMs\)/;

/** Leaves the server a session with one message unread and one undelivered. */
async function leaveEndedSession(at, server) {
  const client = await at.connect();
  const peer = await server.next();
  await client.send("unread");
  await client.flush();
  await peer.send("undelivered");
  client.abort();
  return await peer.closed;
}

test("an ended session's messages stay for keepLostMs, and their deletion is reported", async () => {
  using _ = captureConsole();
  using clock = new SteadyClock();
  await using at = site(clock);
  const server = await at.serve({ store: at.store("server"), keepLostMs, onLost() {} });
  const error = await leaveEndedSession(at, server);
  clock.advance(keepLostMs / 2);
  assert.deepEqual([await handedBack(error), at.errors], [["undelivered"], []]);
  clock.advance(keepLostMs / 2);
  await until(() => inspectStore(at.file("server")).length === 0);
  assert.equal(at.errors.length, 1);
  assert.match(at.errors[0].message, DELETED);
});

for (const kind of ["SQLite", "Valkey"]) {
  const onKind = kind === "Valkey" && valkeyMissing ? Deno.test.ignore : test;

  onKind(`on ${kind}, keepLostMs counts from the end and not from the last start`, async () => {
    using _ = captureConsole();
    using clock = new SteadyClock();
    await using valkey = kind === "Valkey" ? await startValkey() : undefined;
    await using at = site(clock);
    const store = valkey ? await valkeyStore(valkey.url) : at.store("server");
    let offers = 0;
    const options = { store, keepLostMs, onLost: () => offers++ };
    const first = await at.serve(options);
    await leaveEndedSession(at, first);
    await first.shutdown();
    clock.advance(0.6 * keepLostMs);
    const second = await at.serve(options);
    await until(() => offers === 2);
    await second.shutdown();
    clock.advance(0.6 * keepLostMs);
    const third = await at.serve(options);
    await until(() => at.errors.length > 0);
    await third.shutdown();
    assert.match(at.errors[0].message, DELETED);
    assert.deepEqual([offers, at.errors.length], [2, 1]);
    const opened = await store.open();
    const left = [...await opened.unowned("session/"), ...await opened.parked?.("session/") ?? []];
    await opened.close();
    assert.deepEqual(left, []);
  });

  onKind(
    `on ${kind}, a session that has left memory is offered once, and deleted in time`,
    async () => {
      await using valkey = kind === "Valkey" ? await startValkey() : undefined;
      const store = valkey
        ? `import { valkeyStore } from "${new URL("store/valkey.ts", ROOT)}";
        const store = await valkeyStore("${valkey.url}", { leaseMs: 1000 });`
        : `import { sqliteStore } from "${new URL("store/sqlite.ts", ROOT)}";
        const store = sqliteStore("server.db");`;
      const output = await run(
        `${IMPORT} ${store}
      const offered = [];
      const { promise: deleted, resolve: onError } = Promise.withResolvers();
      const onSession = (session) => void offered.push(new WeakRef(session));
      await using server = await serve("tcp://127.0.0.1:0", { store, keepLostMs: 2000, onSession, onError });
      const client = await connect(server.url);
      await client.send("unread");
      await client.close();
      do await new Promise((resolve) => setTimeout(resolve, 1)).then(() => gc());
      while (offered[0].deref());
      console.log((await deleted).message.includes("keepLostMs"), offered.length);`,
        ["-A", "--v8-flags=--expose-gc"],
      );
      assert.equal(output, "true 1\n");
    },
  );
}

(valkeyMissing ? Deno.test.ignore : test)(
  "what a server has left unread in Valkey goes to another when it shuts down",
  async () => {
    await using valkey = await startValkey();
    const output = await run(
      `${IMPORT}
      import { valkeyStore } from "${new URL("store/valkey.ts", ROOT)}";
      const store = await valkeyStore("${valkey.url}", { leaseMs: 1000 });
      const { promise: read, resolve } = Promise.withResolvers();
      const start = (onSession) => serve("tcp://127.0.0.1:0", { store, onSession });
      await using stays = await start((session) => Array.fromAsync(session).then(resolve));
      const leaves = await start(() => {});
      const client = await connect(leaves.url);
      await client.send("unread");
      await client.close();
      const opened = await store.open();
      while ((await opened.parked("session/")).length === 0) gc();
      await opened.close();
      await leaves.shutdown();
      console.log(...await read);`,
      ["-A", "--v8-flags=--expose-gc"],
    );
    assert.equal(output, "unread\n");
  },
);

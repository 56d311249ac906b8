import assert from "node:assert/strict";
import { connect, createClient, memoryStore, serve } from "../../mod.ts";
import { take, test } from "../support/pair.ts";
import { storeConformance } from "../support/store_conformance.ts";

storeConformance("memoryStore", () => ({ store: memoryStore(), [Symbol.dispose]() {} }));

test("with memory:// and memoryStore, both sides restart and lose nothing", async () => {
  const [url, store, clientStore] = ["memory://restart", memoryStore(), memoryStore()];
  const methods = {
    post: (text, { session }) => session.server.feed("log").append(text),
    log: (_, { session, after, signal }) => session.server.feed("log").read({ after, signal }),
  };
  const first = await serve(url, { store, methods });
  const client = createClient(url, { store: clientStore });
  await (await client.enqueue("post", "one")).result;
  await first.shutdown();
  await client.enqueue("post", "two");
  await client.suspend();

  await using second = await serve(url, { store, methods });
  await using again = createClient(url, { store: clientStore });
  assert.deepEqual((await take(again.follow("log"), 2)).map(({ value }) => value), ["one", "two"]);
  assert.equal(second.sessions.size, 1);
});

test("a mistake with memory:// is named", async () => {
  await using _ = await serve("memory://taken");
  await assert.rejects(serve("memory://taken"), /memory:\/\/taken: another server in this process/);
  await assert.rejects(connect("memory://other"), /no server in this process has that name/);
  await assert.rejects(connect("memory:taken"), /is not just a name/);
  await assert.rejects(serve("memory://taken/path"), /is not just a name/);
});

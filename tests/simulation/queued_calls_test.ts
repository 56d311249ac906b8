/** Queued calls in virtual time. */
import assert from "node:assert/strict";
import { createClientOn } from "../../client/client.ts";
import { QUEUED_RETRY_MS } from "../../limits.ts";
import { serveOn } from "../../server/serve.ts";
import { range } from "../support/pair.ts";
import { Network } from "./network.ts";
import { Process, World } from "./world.ts";

const URL = "tcp://desk:1";
const QUIET = { onLost() {}, onError() {}, onCallError() {} };

function tell(seed, faultRate, story) {
  const world = new World(seed), network = new Network(world, faultRate);
  const runtime = () => new Process(world, network).runtime;
  const serve = (methods) => serveOn(runtime(), URL, { ...QUIET, methods });
  return world.run(
    story({ world, serve, client: createClientOn(runtime(), URL, QUIET) }),
    2 * QUEUED_RETRY_MS,
  );
}

Deno.test("a call that keeps failing is given up after ten minutes, and the rest go on", () =>
  tell(0, 0, async ({ world, serve, client }) => {
    const server = await serve({ note: (input) => input.length });
    const [bad, good] = [await client.enqueue("note", null), await client.enqueue("note", "ok")];
    await world.sleep(QUEUED_RETRY_MS - 10_000);
    assert.deepEqual([bad.state, good.state], ["waiting", "waiting"]);
    assert.equal(await good.result, 2);
    assert.deepEqual([bad.state, bad.error.code], ["failed", "internal"]);
    assert.ok(world.now < 1.1 * QUEUED_RETRY_MS);
    await client.close();
    await server.shutdown();
  }));

Deno.test("through cuts, faults, aborts and deploys, each call first commits in its turn", async () => {
  for (const seed of range(200)) {
    await tell(seed, 0.01, async ({ world, serve, client }) => {
      const committed = new Map();
      const methods = {
        async note(input, { id, session }) {
          await world.sleep(20 * world.chance.next());
          if (world.chance.next() < 0.1) throw new Error("a fault");
          if (!committed.has(id)) committed.set(id, input);
          if (world.chance.next() < 0.03) session.abort();
          return committed.get(id);
        },
      };
      let server = await serve(methods);
      const calls = [];
      for (const input of range(60)) {
        calls.push(await client.enqueue("note", input));
        if (world.chance.next() < 0.2) await world.sleep(200 * world.chance.next());
        if (world.chance.next() > 0.03) continue;
        await server.shutdown({ timeoutMs: 50 * world.chance.next() });
        server = await serve(methods);
      }
      assert.deepEqual(
        await Promise.all(calls.map(({ result }) => result)),
        range(60),
        `seed ${seed}`,
      );
      assert.deepEqual([...committed.values()], range(60), `seed ${seed}`);
      await client.close().catch(() => {});
      await server.shutdown();
    });
  }
});

/** What an application and a load balancer see of a shutdown. */
import assert from "node:assert/strict";
import { connect, serve } from "../../mod.ts";
import { valkeyStore } from "../../store/valkey.ts";
import { hasSettled, roundTrip } from "../support/barriers.ts";
import { clusterTest } from "../support/cluster.ts";
import { aborted, ANY_PORT, pair, take, test, until } from "../support/pair.ts";
import { site } from "../support/site.ts";

const WEB_PORT = "ws://127.0.0.1:0";
const NO_HURRY = { timeoutMs: 600_000 };

async function statusOf(server, path, method = "GET") {
  const response = await fetch(new URL(path, server.url.replace("ws", "http")), { method });
  await response.text();
  return response.status;
}

test("state, draining and healthPath follow a shutdown", async () => {
  await using server = await serve(WEB_PORT, { healthPath: "/up" });
  const work = Promise.withResolvers();
  const look = async () => [server.state, server.draining.aborted, await statusOf(server, "/up")];
  server.waitUntil(work.promise);
  assert.deepEqual(await look(), ["serving", false, 200]);
  assert.equal(await statusOf(server, "/up?from=balancer", "HEAD"), 200);
  assert.equal(await statusOf(server, "/other"), 404);
  const stopped = server.shutdown(NO_HURRY);
  assert.deepEqual(await look(), ["draining", true, 503]);
  work.resolve();
  await stopped;
  assert.equal(server.state, "closed");
});

test("a healthPath that nothing could ask for is an error", async () => {
  await assert.rejects(serve(ANY_PORT, { healthPath: "/up" }), /needs a ws:\/\/ or wss:\/\/ URL/);
  await assert.rejects(serve(WEB_PORT, { healthPath: "up" }), /healthPath is "up"; it must start/);
});

for (const ending of ["shutdown", "the client's close", "the server's close"]) {
  test(`context.draining ends an endless stream at ${ending}`, async () => {
    const methods = {
      async *endless(_, { draining, signal }) {
        yield "first";
        await aborted(draining);
        yield signal.aborted ? "cancelled" : "last";
      },
    };
    await using link = await pair({ server: { methods } });
    const items = link.client.stream("endless");
    await items.next();
    const ended = ending === "shutdown"
      ? link.server.shutdown(NO_HURRY)
      : (ending === "the client's close" ? link.client : link.peer).close();
    assert.deepEqual(await Array.fromAsync(items), ["last"]);
    await ended;
  });
}

test("a lost link does not abort context.draining", async () => {
  const contexts = [];
  const methods = { wait: (_, context) => (contexts.push(context), aborted(context.signal)) };
  await using link = await pair({ server: { methods } });
  link.client.call("wait").catch(() => {});
  await roundTrip(link);
  const { draining } = contexts[0];
  link.proxy.cut();
  await roundTrip(link);
  assert.equal(draining.aborted, false);
});

test("work of waitUntil can send to a stored session before it is suspended", async () => {
  await using at = site();
  const server = await at.serve({ store: at.store("server") });
  const client = await at.connect();
  const peer = await server.next();
  const work = Promise.withResolvers();
  server.waitUntil(work.promise.then(() => peer.send("last word")));
  const stopped = server.shutdown(NO_HURRY);
  await roundTrip({ client, peer });
  assert.equal(await hasSettled(stopped), false);
  work.resolve();
  await stopped;
  await at.serve({ store: at.store("server") });
  assert.deepEqual([await take(client, 1), at.errors], [["last word"], []]);
});

test("waitUntil reports a rejection, and cannot outlast the timeout", async () => {
  const errors = [];
  const server = await serve(ANY_PORT, { onError: (error) => errors.push(error.message) });
  assert.throws(() => server.waitUntil(() => {}), /takes a promise, not a value of type function/);
  server.waitUntil(Promise.reject(new Error("the audit failed")));
  server.waitUntil(new Promise(() => {}));
  await server.shutdown({ timeoutMs: 1 });
  assert.equal(errors[0], "the audit failed");
  assert.match(errors[1], /time was up .* waitUntil was done \(1 left\)/);
});

clusterTest("a draining server on Valkey answers upgrades with 503", async ({ valkey }) => {
  await using server = await serve(WEB_PORT, { store: await valkeyStore(valkey.url) });
  const work = Promise.withResolvers();
  server.waitUntil(work.promise);
  server.shutdown(NO_HURRY);
  await assert.rejects(connect(server.url), /503/).finally(work.resolve);
});

clusterTest("a call whose link is cut during a drain gets a new one", async ({ valkey }) => {
  const [started, finished] = [Promise.withResolvers(), Promise.withResolvers()];
  const methods = { slow: () => (started.resolve(), finished.promise) };
  await using server = await serve(WEB_PORT, { store: await valkeyStore(valkey.url), methods });
  const client = await connect(server.url);
  const result = client.call("slow");
  await started.promise;
  const stopped = server.shutdown(NO_HURRY);
  [...server.sessions][0].reconnect();
  await until(() => client.stats.reconnects === 1);
  finished.resolve("done");
  assert.equal(await result, "done");
  await stopped;
  client.abort();
  await client.close();
});

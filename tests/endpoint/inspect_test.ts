import assert from "node:assert/strict";
import { format } from "node:util";
import { connect } from "../../mod.ts";
import { hasSettled, roundTrip } from "../support/barriers.ts";
import { goOffline, KiB, pair, rejection, take, test, until } from "../support/pair.ts";
import { beforeCommits, site } from "../support/site.ts";
import { SteadyClock } from "../support/steady_clock.ts";

const channelOf = (session, name) => session.inspect().channels.find((c) => c.name === name);

test("one look explains a sender that is stuck on a mistyped channel", async () => {
  await using at = await pair({ both: { windowBytes: 64 * KiB, onLost() {} } });
  const { client, peer } = at;
  take(peer.channel("logs"), 1).catch(() => {});
  const sent = client.channel("log").sendAll(Array(100).fill("a secret line ".repeat(70)));
  await until(() => channelOf(client, "log").waitsFor === "reader");
  assert.equal(await hasSettled(sent), false);

  const sender = channelOf(client, "log");
  assert.equal(sender.undelivered, 100);
  assert.ok(sender.undeliveredBytes > 98_000);
  const [mistyped, meant] = ["log", "logs"].map((name) => channelOf(peer, name));
  assert.ok(mistyped.unread > 0 && mistyped.unreadBytes > 980 * mistyped.unread);
  assert.deepEqual([mistyped.hasReader, meant.hasReader, meant.unread], [false, true, 0]);
  assert.match(format(client), /name: .log.,\s+undelivered: 100,[^}]+waitsFor: .reader./);
  assert.doesNotMatch(format(client, peer), /secret/);

  await take(peer.channel("log"), 100);
  await client.channel("log").flush();
  assert.equal(channelOf(client, "log").waitsFor, undefined);
});

test("a channel has a reader from the start of a loop until it is left", async () => {
  await using at = await pair();
  const { client, peer } = at;
  const hasReader = () => channelOf(peer, "").hasReader;
  assert.equal(hasReader(), false);
  client.sendAll([1, 2]);
  for await (const _ of peer) {
    assert.equal(hasReader(), true);
    break;
  }
  assert.equal(hasReader(), false);
  const controller = new AbortController();
  for await (const _ of peer.messages({ signal: controller.signal })) controller.abort();
  assert.equal(hasReader(), false);
});

test("inspect shows the link, and when the peer was last heard", async () => {
  using clock = new SteadyClock();
  const server = { authenticate: () => "ada", userOf: (user) => user };
  await using at = await pair({ clock, server, both: { onLost() {} } });
  const { client, peer } = at;
  await roundTrip(at);
  assert.equal(client.inspect().address, new URL(at.proxy.url).host);
  const { id, state, user, address } = peer.inspect();
  assert.deepEqual([id, state, user], [client.id, "connected", "ada"]);
  assert.match(address, /^127\.0\.0\.1:\d+$/);

  await goOffline(at);
  client.send("waits");
  const before = client.inspect();
  clock.advance(60_000);
  assert.equal(client.inspect().lastHeardMs, before.lastHeardMs + 60_000);
  assert.deepEqual([before.state, before.channels[0].waitsFor], ["reconnecting", "link"]);
  assert.deepEqual(structuredClone(before), before);
});

test("a session that has had no link has no address", async () => {
  await using at = site();
  at.proxy.refuse();
  const client = await connect(at.proxy.url, { startOffline: true });
  const { state, address, lastHeardMs } = client.inspect();
  client.abort();
  await client.close();
  assert.deepEqual([state, address, lastHeardMs], ["connecting", undefined, undefined]);
});

test("inspect shows a message that waits for the store", async () => {
  await using at = site();
  const commits = {};
  await at.serve();
  const client = await at.connect({
    store: beforeCommits(at.store("client"), () => commits.gate),
  });
  const gate = Promise.withResolvers();
  commits.gate = gate.promise;
  const sent = client.send("slow");
  const { waitsFor } = channelOf(client, "");
  gate.resolve();
  await sent;
  assert.equal(waitsFor, "store");
});

test("inspect lists the calls in progress on both sides", async () => {
  const methods = { slow: () => new Promise(() => {}), next() {} };
  await using at = await pair({ server: { methods, maxCalls: 1 } });
  const { client, peer } = at;
  const calls = ["slow", "next"].map((name) => rejection(client.call(name)));
  await roundTrip(at);
  assert.deepEqual(client.inspect().calls, [
    { method: "slow", direction: "out", state: "running" },
    { method: "next", direction: "out", state: "waiting" },
  ]);
  assert.deepEqual(peer.inspect().calls, [{ method: "slow", direction: "in", state: "running" }]);
  client.abort();
  await Promise.all(calls);
  assert.deepEqual(client.inspect().calls, []);
});

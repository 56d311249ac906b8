/** Groups on a server with no store, whose members share one copy of each broadcast, in virtual time. */
import assert from "node:assert/strict";
import { connectOn } from "../../client/connect.ts";
import { FrameType, typeOf, UNHURRIED } from "../../codec/frame.ts";
import { DEFAULTS, MAX_ACK_DELAY_MS } from "../../limits.ts";
import { serveOn } from "../../server/serve.ts";
import { UNHURRIED_BYTES } from "../../server_limits.ts";
import { Attachment } from "../../session/link/attachment.ts";
import { Budget } from "../../session/lanes/budget.ts";
import { range } from "../support/pair.ts";
import { Network } from "./network.ts";
import { Process, World } from "./world.ts";

const URL = "tcp://room:1";
const CHANNELS = ["", "news"];

/** Tells a story in which each of `members` has its `client`, its `peer`, and what it has `heard`. */
function inRoom({ seed = 0, faultRate = 0, size = 1, options, limits }, story) {
  const world = new World(seed), network = new Network(world, faultRate);
  if (faultRate === 0) network.line = { delayMs: 5, bytesPerMs: 1e6 };
  const runtime = () => new Process(world, network).runtime;
  const run = async () => {
    const common = { ...options, onLost() {} };
    const server = await serveOn(runtime(), URL, {
      ...common,
      ...limits,
      onSession: (s) => group.add(s),
    });
    const group = server.group("all"), members = [];
    for (const _ of range(size)) {
      const client = await connectOn(runtime(), URL, { ...common, startOffline: true });
      const heard = CHANNELS.map((name) => {
        const values = [];
        (async () => {
          for await (const value of client.channel(name)) values.push(value);
        })().catch(() => {});
        return values;
      });
      await world.until(() => client.state === "connected", 50);
      members.push({
        client,
        heard,
        peer: [...server.sessions].find(({ id }) => id === client.id),
      });
    }
    await world.sleep(100);
    await story({ world, network, server, group, members });
    for (const { client } of members) client.abort();
    await server.shutdown({ timeoutMs: 0 });
  };
  return world.run(run(), 3_600_000);
}

/** Collects `[side, type]` for each frame that either side receives. */
function watchFrames() {
  const { receive } = Attachment.prototype, frames = [], sides = new Map();
  Attachment.prototype.receive = function (frame) {
    if (!sides.has(this)) sides.set(this, sides.size);
    frames.push([sides.get(this), typeOf(frame)]);
    return receive.call(this, frame);
  };
  return { frames, [Symbol.dispose]: () => Attachment.prototype.receive = receive };
}

/** Sends a seeded mix of broadcasts and a session's own messages. Returns them, by channel. */
async function chatter({ world, network, group, members }) {
  const { chance } = world, sent = CHANNELS.map(() => []);
  for (const id of range(80)) {
    const at = Number(chance.hit(0.15)), channel = CHANNELS[at];
    const value = [id, "x".repeat(chance.pick([5, 5, 5, 5, 300, 3_000, 20_000, 70_000]))];
    sent[at].push(value);
    if (chance.hit(0.9)) group.send(value, { channel });
    else for (const { peer } of members) peer.channel(channel).send(value);
    if (chance.hit(0.05)) network.cut();
    if (chance.hit(0.8)) await world.sleep(chance.scale(500));
  }
  return sent;
}

Deno.test("broadcasts and a session's own messages come once and in order, through faults", async () => {
  for (const seed of range(40)) {
    await inRoom({ seed, faultRate: 0.5, size: 3 }, async (room) => {
      const sent = await chatter(room);
      room.network.faulty = false;
      for (const { peer, heard } of room.members) {
        await Promise.all(CHANNELS.map((name) => peer.channel(name).flush()));
        assert.deepEqual(heard, sent, `seed ${seed}`);
        assert.equal(peer.stats.bufferedBytes, 0);
      }
    });
  }
});

Deno.test("a lost member's broadcasts are each delivered or handed back, in order", async () => {
  for (const seed of range(40)) {
    await inRoom({ seed, faultRate: 0.5 }, async (room) => {
      const sent = await chatter(room), [{ peer, heard }] = room.members;
      peer.abort();
      const back = await Array.fromAsync((await peer.closed).unacknowledged);
      const ids = back.map(({ value: [id] }) => id);
      assert.deepEqual(ids, ids.toSorted((a, b) => a - b));
      CHANNELS.forEach((name, at) => {
        const values = back.filter(({ channel }) => channel === name).map(({ value }) => value);
        const delivered = sent[at].length - values.length;
        assert.deepEqual([...heard[at].slice(0, delivered), ...values], sent[at], `seed ${seed}`);
      });
    });
  }
});

Deno.test("a broadcast is acknowledged with a heartbeat, and a session's own message sooner", () =>
  inRoom({}, async ({ world, group, members: [{ peer, heard }] }) => {
    await group.send("to all");
    await world.sleep(2 * MAX_ACK_DELAY_MS);
    assert.deepEqual([heard[0], peer.stats.bufferedBytes > 0], [["to all"], true]);
    await world.sleep(DEFAULTS.heartbeatMs);
    assert.equal(peer.stats.bufferedBytes, 0);
    await group.send("to all");
    await peer.send("to you");
    await world.sleep(30);
    assert.equal(peer.stats.bufferedBytes, 0);
  }));

Deno.test("with rare heartbeats, a member's unacknowledged broadcasts stay few", () =>
  inRoom({ options: { heartbeatMs: 600_000 } }, async ({ world, group, members: [{ peer }] }) => {
    for (const id of range(500)) {
      await group.send(id);
      await world.sleep(50);
      assert.ok(peer.stats.bufferedBytes < 1.25 * UNHURRIED_BYTES);
    }
  }));

for (
  const [name, bytes] of Object.entries({
    maxBacklogBytes: 8_000,
    maxBufferedBytes: 30_000,
    maxSessionBytes: 16_000,
  })
) {
  Deno.test(`acknowledgements that wait for a heartbeat do not fill a small ${name}`, () =>
    inRoom({ limits: { [name]: bytes } }, async ({ world, group, members: [{ peer }] }) => {
      for (const id of range(300)) {
        assert.equal(await group.send(id), 1);
        await world.sleep(50);
        assert.ok(peer.stats.bufferedBytes < 0.6 * bytes, `${peer.stats.bufferedBytes} bytes`);
      }
    }));
}

Deno.test("with no heartbeats, a broadcast is acknowledged as any message is", () =>
  inRoom({ options: { heartbeatMs: Infinity } }, async ({ world, group, members: [{ peer }] }) => {
    await group.send("to all");
    await world.sleep(30);
    assert.equal(peer.stats.bufferedBytes, 0);
  }));

Deno.test("broadcasts on many channels do not fill a small session that reads them", () =>
  inRoom(
    { limits: { maxSessionBytes: 32_768 } },
    async ({ world, group, members: [{ client }] }) => {
      for (const name of range(30)) Array.fromAsync(client.channel(`${name}`)).catch(() => {});
      for (const id of range(240)) {
        assert.equal(await group.send("x".repeat(1_000), { channel: `${id % 30}` }), 1);
        await world.sleep(5);
      }
    },
  ));

Deno.test("a member that closes because its call was declined has its broadcasts handed back", () =>
  inRoom({}, async ({ server, group, members: [{ client, peer }] }) => {
    await group.send("missed", { channel: "unread" });
    server.shutdown();
    await assert.rejects(client.call("anything"), { outcome: "not-started" });
    await client.close();
    const back = await Array.fromAsync((await peer.closed).unacknowledged);
    assert.deepEqual(back, [{ channel: "unread", value: "missed" }]);
  }));

Deno.test("a broadcast waits for a heartbeat only if the client agrees, and one is near", async () => {
  using watch = watchFrames();
  const { agree } = Budget.prototype;
  const marks = async (limits) => {
    watch.frames.length = 0;
    await inRoom({ limits }, ({ world, group }) => group.send("all").then(() => world.sleep(50)));
    return watch.frames.filter(([, type]) => type & UNHURRIED).length;
  };
  assert.equal(await marks(), 1);
  for (const heartbeatMs of [60_000, Infinity]) assert.equal(await marks({ heartbeatMs }), 0);
  for (const revision of [undefined, 1]) {
    Budget.prototype.agree = function (peer) {
      agree.call(this, { ...peer, revision });
    };
    assert.equal(await marks().finally(() => Budget.prototype.agree = agree), 0);
  }
});

Deno.test("on an idle link the server pings once a heartbeat, and the client only to measure", async () => {
  using watch = watchFrames();
  await inRoom({}, async ({ world, members: [{ client }] }) => {
    watch.frames.length = 0;
    await world.sleep(20.5 * DEFAULTS.heartbeatMs);
    const pings = watch.frames.filter(([, type]) => type === FrameType.PING);
    const bySide = Object.values(Object.groupBy(pings, ([side]) => side));
    const [few, many] = bySide.map(({ length }) => length).sort((a, b) => a - b);
    assert.ok(few <= 5 && many === 20, `${few} and ${many} pings`);
    assert.equal(client.stats.reconnects, 0);
  });
});

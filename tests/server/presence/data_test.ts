/** Presence through a loop, and its data. */
import assert from "node:assert/strict";
import fc from "npm:fast-check@^4.3.0";
import { MessageTooLargeError } from "../../../mod.ts";
import { NetChanges, Tally } from "../../../server/presence/tally.ts";
import {
  BY_NAME,
  clientsTest,
  SHARED_KINDS,
  sharedTest,
  storesTest,
} from "../../support/cluster.ts";
import { PATIENCE_MS, range, reaches, test, until } from "../../support/pair.ts";
import { site } from "../../support/site.ts";
import { SteadyClock } from "../../support/steady_clock.ts";

const ROOM = {
  ...BY_NAME,
  presenceGraceMs: 10 * PATIENCE_MS,
  methods: {
    view: (data, { session, signal }) =>
      session.server.group("room").presence({ signal, as: session, data }),
    show: (data, { session }) => session.server.group("room").setPresence(session, data),
  },
};
const as = (credentials) => ({ credentials });
const next = async (changes) => (await changes.next()).value;

/** Keeps up with a loop. `is` waits until these are the users and their data. */
function mirror(changes) {
  const users = new Map(), left = [];
  (async () => {
    for await (const change of changes) {
      if (change.reset) users.clear();
      for (const user of change.joined) users.set(user, undefined);
      for (const user of change.left) users.delete(user), left.push(user);
      for (const [user, data] of change.data ?? []) users.set(user, data);
    }
  })().catch(() => {});
  const text = (entries) => JSON.stringify([...entries].sort());
  return { left, is: (wanted) => until(() => text(users) === text(Object.entries(wanted))) };
}

async function view(session, data) {
  const changes = session.follow("view", data);
  await changes.next();
  return changes;
}

storesTest("a loop makes its user present, with data", async ({ at, start, kind }) => {
  const server = await start(ROOM);
  const [ada, adaAgain] = [await at.connect(as("ada")), await at.connect(as("ada"))];
  const watching = SHARED_KINDS.includes(kind) ? await start(ROOM) : server;
  const first = await view(ada, { at: new Date(7) });
  const changes = watching.group("room").presence();
  const change = (data) => ({ reset: false, joined: [], left: [], data: new Map([["ada", data]]) });
  assert.deepEqual(await next(changes), {
    ...change({ at: new Date(7) }),
    ...{ reset: true, joined: ["ada"] },
  });
  assert.deepEqual(await server.group("room").members(), []);

  await ada.call("show", { at: new Date(7) });
  await ada.call("show", "typing");
  assert.deepEqual(await next(changes), change("typing"));
  const second = await view(adaAgain);
  await first.return();
  // The data goes with the session that gave it.
  assert.deepEqual(await next(changes), change(undefined));
  await second.return();
  assert.deepEqual(await next(changes), { reset: false, joined: [], left: ["ada"] });
  await ada.call("show", "not there");
  await view(ada);
  assert.deepEqual(await next(changes), { reset: false, joined: ["ada"], left: [] });
});

storesTest("a loop that is replaced at once drops nobody", async ({ at, start }) => {
  const server = await start(ROOM);
  const ada = await at.connect(as("ada"));
  const room = mirror(server.group("room").presence());
  let changes = await view(ada, 0);
  for (const round of range(20)) {
    changes.return();
    changes = await view(ada, round + 1);
    await room.is({ ada: round + 1 });
  }
});

sharedTest("the latest data counts, from whichever server", async ({ at, start }) => {
  const [a, b, c] = [await start(ROOM), await start(ROOM), await start(ROOM)];
  const [onA, onB, onC] = await Promise.all([a, b, c].map(({ url }) => at.connect(as("ada"), url)));
  const rooms = [a, b, c].map((server) => mirror(server.group("room").presence()));
  const allSee = (users) => Promise.all(rooms.map((room) => room.is(users)));
  await view(onA, "a");
  await allSee({ ada: "a" });
  const second = await view(onB, "b");
  await allSee({ ada: "b" });
  await onA.call("show", "a");
  await allSee({ ada: "a" });
  await onB.call("show", "typing");
  await allSee({ ada: "typing" });
  await second.return();
  await allSee({ ada: "a" });
  await onC.call("show", "with no loop");
  await allSee({ ada: "with no loop" });
  const third = await view(onC, "c");
  await allSee({ ada: "c" });
  await third.return();
  await allSee({ ada: "a" });
});

sharedTest("a viewer does not leave in a deploy", async ({ at, start }) => {
  const first = await start(ROOM);
  const ada = await at.connect(as("ada"));
  const own = await view(ada, "name");
  const second = await start(ROOM);
  const room = mirror(second.group("room").presence());
  await room.is({ ada: "name" });
  await first.shutdown();
  // The follow is made again with its own data, which would replace any that was set before.
  assert.equal((await next(own)).reset, true);
  await ada.call("show", "moved");
  await room.is({ ada: "moved" });
  assert.deepEqual(room.left, []);
});

storesTest(
  "a viewer who leaves while the server is down does not come back",
  async ({ at, start }) => {
    const first = await start({ ...ROOM, presenceGraceMs: 0 });
    const [ada, bob] = [await at.connect(as("ada")), await at.connect(as("bob"))];
    const changes = await view(ada, "typing");
    await first.shutdown({ timeoutMs: 0 });
    await changes.return();
    await start(ROOM);
    await ada.call("show", "still connected");
    assert.deepEqual(await next(bob.follow("view")), { reset: true, joined: ["bob"], left: [] });
  },
  ["sqlite", ...SHARED_KINDS],
);

test("a viewer with no link leaves after the grace time, and returns with their data", async () => {
  using clock = new SteadyClock();
  await using at = site(clock);
  const calm = { heartbeatMs: 1e9, resumeTimeoutMs: Infinity };
  const server = await at.serve({ ...ROOM, ...calm });
  const ada = await at.connect({ ...as("ada"), ...calm });
  const peer = await server.next();
  const room = mirror(server.group("room").presence({ as: peer, data: "name" }));
  await room.is({ ada: "name" });
  at.proxy.refuse();
  at.proxy.cut();
  await reaches(peer, "reconnecting");
  clock.advance(ROOM.presenceGraceMs);
  await room.is({});
  at.proxy.restore();
  ada.reconnect();
  await room.is({ ada: "name" });
  await ada.close();
  await room.is({});
});

clientsTest("a slow follower gets only the latest", async ({ at, start, open }) => {
  const server = await start(ROOM);
  const room = server.group("room");
  const users = range(100).map((index) => `user ${index}`);
  await Promise.all(users.map((user) => at.connect(as(user), server.url)));
  const sessions = [...server.sessions];
  for (const session of sessions) await room.presence({ as: session }).next();
  await using slow = open(as("slow"));
  const changes = await view(slow);
  const quick = room.presence();
  await quick.next();
  for (const round of range(20)) {
    for (const session of sessions) room.setPresence(session, round);
    await quick.next();
  }
  let items = 0, change;
  do items++, change = await next(changes); while (change.data.get("user 0") < 19);
  // The first may have been on its way before the follower fell behind.
  assert.ok(items <= 2, `${items} changes`);
  assert.deepEqual([...change.data].sort(), users.map((user) => [user, 19]).sort());
}, ["memory", "postgres"]);

test("a mistake with presence is named, and changes nothing", async () => {
  await using at = site();
  const server = await at.serve(ROOM);
  await at.connect(as("ada"));
  const session = await server.next(), room = server.group("room");
  const changes = room.presence({ as: session, data: "x".repeat(1021) });
  const tooLarge = (error) =>
    error instanceof MessageTooLargeError && /1,025.*1,024/.test(error.message);
  assert.equal((await next(changes)).data.get("ada").length, 1021);
  assert.throws(() => room.setPresence(session, "x".repeat(1022)), tooLarge);
  assert.throws(() => room.presence({ as: session, data: "x".repeat(1022) }), tooLarge);
  assert.throws(() => room.setPresence(session, () => {}), { name: "EncodeError" });
  const deep = range(127).reduce((inner) => [inner], 0);
  assert.throws(() => room.setPresence(session, deep), { name: "EncodeError" });
  assert.throws(() => room.setPresence("ada", 1), /a session of the same server/);
  assert.throws(() => room.presence({ as: "ada" }), /a session of the same server/);
  assert.throws(() => room.presence({ data: 1 }), /only together with as/);
  assert.equal((await next(room.presence())).data.get("ada").length, 1021);

  const anonymous = await at.serve();
  await at.connect();
  const stranger = await anonymous.next();
  assert.throws(() => anonymous.group("room").presence({ as: stranger }), /has userOf/);
});

test("net changes lead a reader to the tally, whenever it takes them", () => {
  const step = fc.tuple(fc.constantFrom("toggle", "data", "take"), fc.nat(2), fc.nat(2));
  fc.assert(
    fc.property(fc.array(step, { maxLength: 80, size: "max" }), (steps) => {
      const tally = new Tally(), changes = new NetChanges(), read = new Map(), reasons = new Map();
      tally.listeners.add(changes.add);
      for (const [stamp, [action, user, reason]] of [...steps, ["take"]].entries()) {
        const key = `${user}/${reason}`, source = reasons.get(key);
        if (action === "data") tally.setData(user, source ?? tally, { stamp });
        else if (action === "take") {
          const { joined, left, changed } = changes.take();
          for (const user of joined) read.set(user, undefined);
          for (const user of left) assert.ok(read.delete(user));
          for (const user of changed) read.set(user, tally.dataOf(user));
          assert.deepEqual(read, new Map(tally.users.map((user) => [user, tally.dataOf(user)])));
        } else if (reasons.delete(key)) tally.count(user, false, source);
        else tally.count(user, true, reasons.set(key, {}).get(key), reason ? { stamp } : undefined);
      }
    }),
    { seed: 1, numRuns: 500 },
  );
});

import assert from "node:assert/strict";
import { inspect } from "node:util";
import { encode } from "../../codec/encode.ts";
import { MAX_REDIAL_MS } from "../../limits.ts";
import { RefusedError } from "../../mod.ts";
import { hasSettled } from "../support/barriers.ts";
import { BY_NAME, SHARED_KINDS, STORED, storesTest } from "../support/cluster.ts";
import { captureConsole } from "../support/console.ts";
import {
  echo,
  handedBack,
  pair,
  range,
  rejection,
  stage,
  take,
  test,
  until,
} from "../support/pair.ts";
import { site } from "../support/site.ts";
import { SteadyClock } from "../support/steady_clock.ts";
import { answerTo, dataFrame, dial, hello, join, lastWords } from "../support/wire.ts";

async function resumes({ proxy, client }) {
  proxy.cut();
  client.send("still here");
  assert.deepEqual(await take(client, 1), ["still here"]);
}

test("fresh credentials are fetched and checked at each dial, and give the identity", async () => {
  const checked = [];
  let token = 0;
  const authenticate = (credentials, peer) => {
    checked.push(`${credentials} ${peer.transport}`);
    return credentials % 2 ? { name: "ada", role: 1 } : { role: 1, name: "ada" };
  };
  await using t = await pair({
    server: { authenticate, onSession: echo },
    client: { credentials: () => Promise.resolve(++token) },
  });
  for (const _ of range(2)) await resumes(t);
  assert.deepEqual(checked, ["1 tcp", "2 tcp", "3 tcp"]);
  assert.deepEqual(t.peer.identity, { name: "ada", role: 1 });
});

test("a refusal carries its reason and not the secret, with no retry", async () => {
  using clock = new SteadyClock();
  const authenticate = () => Promise.reject(new RefusedError("bad token"));
  await using t = await stage({ authenticate }, {}, clock);
  const error = await rejection(t.join({ credentials: "hunter2" }));
  assert.equal(error.name, "ConnectError");
  const { client } = await t.join({ credentials: "hunter2", startOffline: true });
  client.send("unsent");
  const loss = await client.closed;
  assert.deepEqual([loss.reason, await handedBack(loss)], ["refused", ["unsent"]]);
  for (const text of [error, loss].map((error) => inspect(error))) {
    assert.match(text, /bad token/);
    assert.doesNotMatch(text, /hunter2/);
  }
  await clock.pass(MAX_REDIAL_MS);
  // A redial would be ahead of this one in the proxy's queue.
  await assert.rejects(t.join(), /bad token/);
  assert.deepEqual([t.proxy.accepted, t.accepted.size, t.errors], [3, 0, [loss]]);
});

const SECOND_ANSWERS = {
  "is refused": () => Promise.reject(new RefusedError("expired")),
  "gives another identity": () => "mallory",
};
for (const [what, answer] of Object.entries(SECOND_ANSWERS)) {
  test(`a resume that ${what} ends the session, and delivers nothing`, async () => {
    using clock = new SteadyClock();
    let dials = 0;
    const authenticate = () => dials++ ? answer() : "ada";
    // After another identity, the server's side waits for its rightful owner until it expires.
    await using t = await pair({ clock, server: { authenticate, resumeTimeoutMs: 500 } });
    t.proxy.cut();
    t.peer.send("private");
    await assert.rejects(take(t.client, 1), { reason: "refused" });
    assert.deepEqual(await handedBack(await t.peer.closed), ["private"]);
  });
}

test("an outage of the user database, or of the credentials function, costs no session", async () => {
  const failsTwice = (error, calls = 0) => () =>
    [1, 2].includes(calls++) ? Promise.reject(error) : "ada";
  const outage = new Error("database down");
  await using t = await pair({
    server: { authenticate: failsTwice(outage), onSession: echo },
    client: { credentials: failsTwice(new Error("offline")) },
  });
  await resumes(t);
  assert.deepEqual(t.errors, [outage, outage]);
});

test("what authenticate throws stays on the server", async () => {
  await using t = await stage({ authenticate: () => assert.fail("db password is hunter2") });
  const error = await rejection(t.join());
  assert.equal(error.name, "ConnectError");
  assert.doesNotMatch(inspect(error), /hunter2/);
});

test("a session's id is not enough to resume it, or to end it", async () => {
  const authenticate = (bad) => bad ? Promise.reject(new RefusedError("no")) : "anyone";
  await using t = await pair({ server: { authenticate, onSession: echo } });
  const { id } = t.client;
  const unknown = await answerTo(t.server, hello({ id: "never-used", resume: true }));
  assert.match(unknown, /unknown-session/);
  for (const resume of [true, false]) {
    assert.equal(await answerTo(t.server, hello({ id, resume })), unknown);
  }
  assert.match(await answerTo(t.server, hello({ id, resume: true, credentials: true })), /refused/);
  assert.equal(t.client.stats.reconnects, 0);
  await resumes(t);
});

test("nothing of the application's runs or is decoded before authentication", async () => {
  const verdict = Promise.withResolvers();
  const seen = [];
  await using t = await stage({
    authenticate: () => (seen.push("authenticate"), verdict.promise),
    onSession: () => seen.push("onSession"),
    afterReceive: () => seen.push("afterReceive"),
    methods: { run: () => seen.push("method") },
  });
  using conn = await dial(t.server);
  const request = dataFrame({ lane: 1, offset: 0, first: 0, count: 1 }, encode([1, 0, "run", 0]));
  await conn.write(join(hello(), request));
  const answer = lastWords(conn);
  await until(() => seen.length > 0);
  // The server reads and turns away a later link, so it has had its chance with this one.
  await answerTo(t.server, hello({ id: "" }));
  assert.equal(await hasSettled(answer), false);
  verdict.reject(new RefusedError("no"));
  await answer;
  assert.deepEqual(seen, ["authenticate"]);
});

test("an authenticate that never answers does not keep its place for ever", async () => {
  using clock = new SteadyClock();
  const authenticate = (name) => name === "stuck" ? new Promise(() => {}) : name;
  await using t = await stage(
    { authenticate, maxHandshakes: 1, handshakeTimeoutMs: 100 },
    {},
    clock,
  );
  await answerTo(t.server, hello({ credentials: "stuck" }));
  assert.equal((await t.join({ credentials: "ada" })).peer.identity, "ada");
});

test("any falsy result refuses a client, and the first undefined says how to admit one", async () => {
  using logged = captureConsole();
  await using t = await stage({ authenticate: (verdict) => verdict });
  for (const credentials of [false, null, 0, "", NaN, undefined, undefined]) {
    await assert.rejects(t.join({ credentials }), /refused: the credentials were not accepted/);
    assert.equal(logged.warnings.length, credentials === undefined ? 1 : 0);
  }
  assert.match(logged.warnings[0], /return true to admit/);
  assert.deepEqual([t.accepted.size, t.errors], [0, []]);
});

test("true admits a client with no identity and no user", async () => {
  await using t = await pair({
    server: { authenticate: () => true, userOf: ({ name }) => name, onSession: echo },
  });
  assert.deepEqual([t.peer.identity, t.peer.user], [undefined, undefined]);
  await resumes(t);
});

storesTest("a stored session with no identity resumes under true", async ({ at, start }) => {
  const before = await start();
  const client = await at.connect();
  await before.shutdown();
  const after = await start({ authenticate: () => true, onSession: echo });
  await client.send("still here");
  assert.deepEqual(await take(client, 1), ["still here"]);
  assert.equal((await after.next()).id, client.id);
}, STORED);

/** A server whose first answer about a user is read from its database, and then held up. */
function slowDatabase() {
  const [users, asked, answer] = [
    new Set(["ada"]),
    Promise.withResolvers(),
    Promise.withResolvers(),
  ];
  async function authenticate(name) {
    const found = users.has(name) && name;
    asked.resolve();
    await answer.promise;
    return found;
  }
  return {
    users,
    asked: asked.promise,
    answer: answer.resolve,
    options: { ...BY_NAME, authenticate },
  };
}

for (const staysOut of [true, false]) {
  storesTest(
    `a handshake that began before an abort is checked again, and ${staysOut ? "fails" : "passes"}`,
    async ({ at, start, kind }) => {
      const { users, asked, answer, options } = slowDatabase();
      const other = SHARED_KINDS.includes(kind) && await start(BY_NAME);
      const server = await start(options);
      const connecting = at.connect({ credentials: "ada" });
      await asked;
      if (staysOut) users.delete("ada");
      assert.equal(await (other || server).user("ada").abort(), 0);
      answer();
      if (staysOut) await assert.rejects(connecting, /refused/);
      else await connecting;
      assert.equal(server.sessions.size, staysOut ? 0 : 1);
    },
  );
}

storesTest("signing in can end the user's other sessions", async ({ at, start }) => {
  const server = await start({
    ...BY_NAME,
    async authenticate(name, { resuming }) {
      if (!resuming) await server.user(name).abort("signed in elsewhere");
      return name;
    },
  });
  const first = await at.connect({ credentials: "ada" });
  const second = await at.connect({ credentials: "ada" });
  assert.match((await first.closed).message, /signed in elsewhere/);
  assert.deepEqual([...server.sessions].map(({ id }) => id), [second.id]);
});

storesTest("what an identity's toJSON hides stays hidden after a restart", async (given) => {
  class User {
    name = "ada";
    passwordHash = "secret";
    toJSON() {
      return { name: this.name };
    }
  }
  const options = {
    authenticate: () => ({ since: new Date(0), teams: new Map([["a", [new User()]]]) }),
    methods: {
      me: (_, { session }) => session.identity.teams.get("a"),
      hasHash: (_, { session }) => session.identity.teams.get("a")[0].passwordHash === "secret",
    },
  };
  const first = await given.start(options);
  const client = await given.at.connect();
  await first.shutdown();
  await given.start(options);
  assert.deepEqual(await client.call("me"), [{ name: "ada" }]);
  assert.equal(await client.call("hasHash"), true);
}, STORED);

test("an abort ends a session that the store was still opening", async () => {
  await using at = site();
  const [claiming, aborted] = [Promise.withResolvers(), Promise.withResolvers()];
  const opened = await at.store("server").open();
  const claim = opened.claim.bind(opened);
  opened.claim = (...args) => (claiming.resolve(), aborted.promise.then(() => claim(...args)));
  const server = await at.serve({ ...BY_NAME, store: { open: () => opened } });
  const connecting = at.connect({ credentials: "ada" });
  await claiming.promise;
  aborted.resolve(server.user("ada").abort("signed out"));
  await assert.rejects(connecting, /refused: signed out/);
  assert.equal(server.sessions.size, 0);
});

test("an identity is the same in whatever order its sets and maps are", async () => {
  const roles = ["read", "write"];
  const authenticate = () => {
    roles.reverse();
    return { roles: new Set(roles), levels: [new Map(roles.map((role) => [role, role.length]))] };
  };
  await using t = await pair({ server: { authenticate, methods: { echo: (input) => input } } });
  t.proxy.cut();
  assert.equal(await t.client.call("echo", "resumed"), "resumed");
  assert.equal(t.client.stats.reconnects, 1);
});

test("a credentials function that hangs is named as the cause", async () => {
  await using t = await stage();
  await assert.rejects(
    t.join({ credentials: () => new Promise(() => {}), handshakeTimeoutMs: 20 }),
    /the credentials function did not return in 20 ms/,
  );
});

import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { encode } from "../../codec/encode.ts";
import { FrameType } from "../../codec/frame.ts";
import { MAX_EARLY_BYTES } from "../../limits.ts";
import { range, reaches, stage, test, until } from "../support/pair.ts";
import { SteadyClock } from "../support/steady_clock.ts";
import { answerTo, dataFrame, dial, frame, hello, join, OPENING } from "../support/wire.ts";

test("sessions that share a timer each run their listeners in their own async context", async () => {
  using clock = new SteadyClock();
  await using t = await stage({}, {}, clock);
  const scope = new AsyncLocalStorage(), seen = [];
  const options = { heartbeatMs: 160, resumeTimeoutMs: 50, onLost() {} };
  const clients = await Promise.all(["ada", "bob", "eve"].map(async (user) => {
    const { client } = await scope.run(user, () => t.join(options));
    client.addEventListener("statechange", () => seen.push([user, scope.getStore()]));
    return client;
  }));
  t.proxy.silence({ newLinks: true });
  await Promise.all(clients.map((client) => reaches(client, "closed")));
  assert.equal(seen.length, 6);
  assert.deepEqual(seen.filter(([user, context]) => user !== context), []);
});

test("frames that come before the server has authenticated are kept for the session", async () => {
  const admitted = Promise.withResolvers(), asked = Promise.withResolvers();
  await using t = await stage({ authenticate: () => (asked.resolve(), admitted.promise) });
  using conn = await dial(t.server);
  const message = dataFrame({ lane: 0, offset: 0, first: 0, count: 1 }, encode("early"));
  await conn.write(join(hello(), OPENING, message));
  await asked.promise;
  admitted.resolve(true);
  await until(() => t.accepted.size === 1);
  assert.equal((await t.accepted.get("by-hand").messages().next()).value, "early");
});

test("a client that floods the server during its handshake is dropped, with the cause", async () => {
  const events = [], admitted = Promise.withResolvers();
  await using t = await stage({
    authenticate: () => admitted.promise,
    onEvent: (event) => events.push(event),
  });
  const pings = range(MAX_EARLY_BYTES.server / 64).map(() => frame(FrameType.PING));
  assert.equal(await answerTo(t.server, join(hello(), ...pings)), "");
  await until(() => events.length > 0);
  assert.match(events[0].cause, /over 65,536 bytes before the handshake's end/);
  admitted.resolve(true);
});

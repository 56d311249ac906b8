import assert from "node:assert/strict";
import { RemoteError } from "../../mod.ts";
import { hasSettled, roundTrip } from "../support/barriers.ts";
import { pair, take, test, until } from "../support/pair.ts";

const methods = {
  echo: (input) => input,
  async *each(items) {
    yield* items;
  },
  join: async (items) => (await Array.fromAsync(items)).join(),
};
const marks = { beforeSend: (text) => `${text}>`, afterReceive: (text) => `${text}<` };
const one = (item) => ReadableStream.from([item]);
function refusesBad(value) {
  if (value === "bad") throw new RemoteError("not that");
  return value;
}

for (const [near, far] of [["client", "peer"], ["peer", "client"]]) {
  test(`hooks run once on every path from the ${near}`, async () => {
    await using t = await pair({ both: { ...marks, methods } });
    for (const name of ["", "named"]) {
      t[near].channel(name).send("a");
      t[near].channel(name).writable.getWriter().write("b");
      assert.deepEqual(await take(t[far].channel(name), 1), ["a><"]);
      assert.deepEqual(await take(t[far].channel(name).readable, 1), ["b><"]);
    }
    assert.equal(await t[near].call("echo", "c"), "c><><");
    assert.equal(await t[near].call("join", one("d")), "d><><");
    assert.deepEqual(await Array.fromAsync(t[near].stream("each", one("e"))), ["e><><"]);
    assert.deepEqual(await Array.fromAsync(t[near].stream("each", "f")), ["f><", ">><", "<><"]);
  });
}

test("hooks learn the session and the channel, and do not run again on a retransmission", async () => {
  const seen = [];
  const note = (value, { session, channel }) => (seen.push([value, session, channel]), value);
  await using t = await pair({ both: { beforeSend: note, afterReceive: note } });
  await roundTrip(t);
  seen.length = 0;
  t.proxy.silence();
  t.client.send("one");
  t.client.channel("named").send("two");
  const flushed = t.client.flush();
  await Promise.all(["one", "two"].map((text) => t.proxy.sees("client", text)));
  assert.equal(await hasSettled(flushed), false);
  t.proxy.cut();
  await take(t.peer, 1);
  await take(t.peer.channel("named"), 1);
  assert.ok(t.client.stats.retransmitted > 0);
  assert.deepEqual(
    seen.map(([value, session, channel]) => [value, [t.client, t.peer].indexOf(session), channel]),
    [["one", 0, ""], ["two", 0, "named"], ["one", 1, ""], ["two", 1, "named"]],
  );
});

for (const side of ["client", "server"]) {
  for (const hook of ["beforeSend", "afterReceive"]) {
    test(`a throw in the ${side}'s ${hook} fails that one call`, async () => {
      await using t = await pair({ both: { methods }, [side]: { [hook]: refusesBad } });
      await assert.rejects(t.client.call("echo", "bad"), /not that/);
      await assert.rejects(t.client.call("join", one("bad")), /not that/);
      await assert.rejects(Array.fromAsync(t.client.stream("each", one("bad"))), /not that/);
      assert.equal(await t.client.call("echo", "good"), "good");
      await t.client.close();
    });
  }
}

test("a throw in beforeSend rejects that send, and one in afterReceive that message", async () => {
  await using t = await pair({ client: { beforeSend: refusesBad, afterReceive: refusesBad } });
  await assert.rejects(t.client.send("bad"), /not that/);
  assert.equal(t.client.sentCount, 0);
  for (const value of ["good", "bad", "next"]) t.peer.send(value);
  assert.deepEqual(await take(t.client, 2), ["good", "next"]);
  await until(() => t.errors.length === 2);
  assert.match(`${t.errors[0]}`, /RejectedError.*not that/);
  assert.match(`${t.errors[1]}`, /the peer rejected a message on channel "".*onRejected/);
});

for (const caller of ["client", "peer"]) {
  test(`middleware wraps the ${caller}'s calls in order, and may change input and result`, async () => {
    const wrap = (mark) => async (context, next) => {
      context.input += mark;
      return await next() + mark;
    };
    await using t = await pair({ both: { methods, middleware: [wrap("1"), wrap("2")] } });
    assert.equal(await t[caller].call("echo", "-"), "-1221");
  });
}

test("middleware may refuse a call of any shape, or answer for a method that threw", async () => {
  let ran = 0;
  const middleware = [
    ({ metadata }, next) => metadata.admin ? next() : Promise.reject(new RemoteError("forbidden")),
    (_, next) => (ran++, next().catch((error) => `caught ${error.message}`)),
  ];
  await using t = await pair({
    server: { methods: { ...methods, fail: (text) => assert.fail(text) }, middleware },
  });
  const refused = { name: "RemoteError", message: "forbidden" };
  await assert.rejects(t.client.call("echo"), refused);
  await assert.rejects(t.client.call("join", one(1)), refused);
  await assert.rejects(take(t.client.stream("each", [1]), 1), refused);
  assert.equal(ran, 0);
  const options = { metadata: { admin: true } };
  assert.deepEqual(await Array.fromAsync(t.client.stream("each", one(1), options)), [1]);
  assert.equal(await t.client.call("fail", "boom", options), "caught boom");
});

test("a hook that returns a promise fails as one that throws, with no stray rejection", async () => {
  const { promise: thrown, resolve: onCallError } = Promise.withResolvers();
  const afterReceive = () => Promise.reject("late");
  await using t = await pair({ server: { methods, afterReceive, onCallError } });
  await assert.rejects(t.client.call("echo", 1), { code: "internal" });
  assert.match((await thrown).message, /afterReceive returned a promise/);
});

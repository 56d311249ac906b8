/** What goes to the console when the application has not asked to be told. */
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { inspect } from "node:util";
import { RefusedError, RemoteError } from "../../mod.ts";
import { roundTrip } from "../support/barriers.ts";
import { captureConsole } from "../support/console.ts";
import { pair, range, reaches, rejection, test } from "../support/pair.ts";
import { endOfTurn } from "../support/steady_clock.ts";

/** Everything that is logged while `story` runs on a pair, and until both have let go. */
async function logsOf(options, story) {
  using logged = captureConsole();
  {
    await using t = await pair({ both: { onError: undefined }, ...options });
    await story(t);
    await endOfTurn();
  }
  await endOfTurn();
  return logged.errors;
}

async function sendThenLose({ client, peer }) {
  for (const number of range(100)) await peer.send(number);
  client.abort("gone");
  await reaches(peer, "closed");
}

test("a loss that cost messages is logged once, with no stack", async () => {
  assert.deepEqual(await logsOf({}, sendThenLose), [[
    "SessionLostError: session lost (aborted): the peer says: gone; 100 messages handed back",
  ]]);
});

test("only onLost keeps it from being logged", async () => {
  let lost = 0;
  assert.deepEqual(await logsOf({ server: { onLost: () => lost++ } }, sendThenLose), []);
  assert.equal(lost, 1);
  const ways = [(peer) => peer.closed, (peer) => rejection(Array.fromAsync(peer))];
  for (const hear of ways) {
    assert.equal((await logsOf({}, (t) => Promise.all([hear(t.peer), sendThenLose(t)]))).length, 1);
  }
});

test("sends on a lost session are logged once, unless one is awaited", async () => {
  const lose = (send) => async ({ client, peer }) => {
    peer.abort("gone");
    await reaches(client, "closed");
    await send(client);
    await client.close();
  };
  const logs = await logsOf({}, lose((client) => range(5).forEach((n) => client.send(n))));
  assert.deepEqual(logs, [["SessionLostError: session lost (aborted): the peer says: gone"]]);
  assert.deepEqual(await logsOf({}, lose((client) => rejection(client.send(0)))), []);
});

test("a deliberate abort under a handler's loop logs no stack on either side", async () => {
  const onSession = (session) => Array.fromAsync(session);
  for (const side of ["client", "peer"]) {
    const logs = await logsOf({ server: { onSession, onError: undefined } }, async (t) => {
      t[side].abort("enough");
      await Promise.all([t.client.closed, t.peer.closed]);
    });
    assert.equal(logs.length, 1);
    assert.match(...logs[0], /^SessionLostError: session lost \(aborted\): .*enough$/);
  }
});

const methods = {
  bug: (input) => input.x,
  expected() {
    throw new RemoteError("no such user", "not-found", { data: { tried: [1n] } });
  },
  private() {
    throw Object.assign(new Error("upstream failed"), { code: 502, data: "secret" });
  },
  missingFile: () => readFile("/no/such/file"),
  unsendable: () => () => {},
};

test("a method's fault is logged on its side, and a deliberate error is not", async () => {
  const logs = await logsOf({ server: { methods, onCallError: undefined } }, async ({ client }) => {
    for (const name of [...Object.keys(methods), "unknown"]) {
      await rejection(client.call(name, null));
    }
  });
  assert.deepEqual(logs.map(([text, error]) => [text, error.name]), [
    ['Holdfast: method "bug" failed:', "TypeError"],
    ['Holdfast: method "private" failed:', "Error"],
    ['Holdfast: method "missingFile" failed:', "Error"],
    ['Holdfast: method "unsendable" failed:', "EncodeError"],
  ]);
});

test("onCallError gets every throw in place of the log, and its own throw goes to onError", async () => {
  const seen = [];
  const thrown = new Error("the hook failed");
  const onCallError = (error, { method, input }) => {
    seen.push([error.name, method, input]);
    throw thrown;
  };
  const logs = await logsOf({ both: {}, server: { methods, onCallError } }, async (t) => {
    for (const name of ["bug", "expected"]) await rejection(t.client.call(name, null));
    await roundTrip(t);
    assert.deepEqual(t.errors, [thrown, thrown]);
  });
  assert.deepEqual(seen, [["TypeError", "bug", null], ["RemoteError", "expected", null]]);
  assert.deepEqual(logs, []);
});

test("the caller reads a deliberate error, and nothing of a fault", async () => {
  const secret = () => assert.fail("secret");
  const more = {
    refused: () => Promise.reject(new RefusedError("not for you")),
    async *streams() {
      yield secret();
    },
    result: () => ({ toJSON: secret }),
    async *item() {
      yield { toJSON: secret };
    },
  };
  await using t = await pair({ server: { methods: { ...methods, ...more } } });
  await assert.rejects(t.client.call("expected"), { code: "not-found", data: { tried: [1n] } });
  await assert.rejects(t.client.call("refused"), { name: "RemoteError", message: "not for you" });
  for (
    const [code, answer] of [
      ["internal", t.client.call("private")],
      ["internal", t.client.call("missingFile")],
      ["internal", t.client.stream("streams").next()],
      ["bad-result", t.client.call("result")],
      ["bad-result", t.client.stream("item").next()],
    ].map(([code, answer]) => [code, rejection(answer)])
  ) {
    assert.equal((await answer).code, code);
    assert.doesNotMatch(inspect(await answer), /secret|upstream|no\/such/);
  }
});

test("the peer learns nothing of why the source of a pipe failed", async () => {
  await using t = await pair();
  const cause = new Error("secret");
  await rejection(
    new ReadableStream({ pull: () => Promise.reject(cause) }).pipeTo(t.client.writable),
  );
  assert.equal((await t.client.closed).cause, cause);
  assert.doesNotMatch(inspect(await t.peer.closed), /secret/);
});

test("a bug in the clean-up of a cancelled stream reaches onCallError", async () => {
  const { promise: reported, resolve: onCallError } = Promise.withResolvers();
  async function* count(input) {
    try {
      while (true) yield 0;
    } finally {
      input.release();
    }
  }
  await using t = await pair({ server: { methods: { count }, onCallError } });
  for await (const _ of t.client.stream("count", null)) break;
  assert.equal((await reported).name, "TypeError");
});

test("a send after the end is logged though onLost is set, since that never got it", async () => {
  const logs = await logsOf({ server: { onLost() {} } }, async ({ client, peer }) => {
    client.abort("gone");
    await reaches(peer, "closed");
    for (const number of range(3)) peer.send(number);
  });
  assert.equal(logs.length, 1);
  assert.match(logs[0].join(" "), /gone/);
});

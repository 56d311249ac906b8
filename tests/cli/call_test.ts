import assert from "node:assert/strict";
import { once } from "node:events";
import { RefusedError, RemoteError } from "../../mod.ts";
import { holdfast } from "../support/cli.ts";
import { stage, test, until } from "../support/pair.ts";

const start = (t, words, options) => holdfast(["call", t.proxy.url, ...words], options);

async function call(t, words, options) {
  await using command = start(t, words, options);
  const { code, stdout, stderr } = await command.done;
  return [code, stdout, stderr];
}

test("call passes its JSON, prints the result on one line, and closes in order", async () => {
  await using t = await stage({ methods: { echo: (input) => input, kind: (x) => typeof x } });
  const json = '{"a":[1.5,null,"9007199254740993"],"b":"é\\n\\u001b\\u009b\\u202e"}';
  assert.deepEqual(await call(t, ["echo", json]), [0, `${json}\n`, ""]);
  assert.deepEqual(await call(t, ["echo", "--", "-5"]), [0, "-5\n", ""]);
  assert.deepEqual(await call(t, ["kind"]), [0, '"undefined"\n', ""]);
  const ends = await Promise.all(Array.from(t.accepted.values(), ({ closed }) => closed));
  assert.deepEqual(ends, [undefined, undefined, undefined]);
});

test("values that JSON cannot hold are printed as the manual says", async () => {
  const cases = [
    [undefined, "null"],
    [{ a: undefined, b: new Date(NaN) }, '{"a":null,"b":null}'],
    [2n ** 70n, '"1180591620717411303424"'],
    [[NaN, Infinity, -Infinity], '["NaN","Infinity","-Infinity"]'],
    [{ bytes: Uint8Array.of(104, 105) }, '{"bytes":"aGk="}'],
    [[Float32Array.of(0.5, NaN), BigInt64Array.of(1n)], '[[0.5,"NaN"],["1"]]'],
    [new Map([[1n, new Set([new Date(0)])]]), '[["1",["1970-01-01T00:00:00.000Z"]]]'],
  ];
  async function* all() {
    for (const [value] of cases) yield value;
  }
  await using t = await stage({ methods: { all } });
  const lines = cases.map(([, line]) => `${line}\n`).join("");
  assert.deepEqual(await call(t, ["all", "--stream"]), [0, lines, ""]);
});

test("a remote error goes to stderr, after the items that came before it", async () => {
  async function* fail() {
    yield 1;
    throw new RemoteError("no\x1b[2J", "sold-out", { data: { left: 0n } });
  }
  await using t = await stage({ methods: { fail } });
  assert.deepEqual(await call(t, ["fail", "--stream"]), [
    1,
    "1\n",
    'holdfast: method "fail" failed with code "sold-out": no\\u001b[2J; data: {"left":"0"}\n',
  ]);
  const [code, stdout, stderr] = await call(t, ["missing"]);
  assert.deepEqual([code, stdout], [1, ""]);
  assert.match(stderr, /no method named "missing"/);
});

test("a call of the wrong shape names --stream, and is not tried again", async () => {
  const runs = [];
  async function* items() {
    yield runs.push("items");
  }
  await using t = await stage({ methods: { items, plain: () => runs.push("plain") } });
  const missing = 'holdfast: method "items" streams its result (add --stream)\n';
  assert.deepEqual(await call(t, ["items"]), [1, "", missing]);
  const [code, , stderr] = await call(t, ["plain", "--stream"]);
  assert.match(stderr, /"plain" has run.*leave out --stream/);
  assert.deepEqual([code, runs, t.accepted.size], [1, ["plain"], 2]);
});

test("a call outlives a cut link, and is not repeated on a new server", async () => {
  const runs = [];
  const slow = () => new Promise((resolve) => runs.push(resolve));
  await using t = await stage({ methods: { slow } });
  const resumed = call(t, ["slow"]);
  await until(() => runs.length === 1);
  t.proxy.cut();
  runs[0]("done");
  assert.deepEqual(await resumed, [0, '"done"\n', ""]);

  const lost = call(t, ["slow"]);
  await until(() => runs.length === 2);
  await t.replaceServer();
  t.proxy.cut();
  const [code, , stderr] = await lost;
  assert.match(stderr, /may or may not have run/);
  assert.deepEqual([code, runs.length], [1, 2]);
  runs[1]();
});

test("a reader that leaves cancels the stream, with no error", async () => {
  const stopped = Promise.withResolvers();
  async function* count(_, { signal }) {
    try {
      for (let n = 0;; n++) yield n;
    } finally {
      stopped.resolve(signal.aborted);
    }
  }
  await using t = await stage({ methods: { count } });
  await using command = start(t, ["count", "--stream"]);
  await command.sees(/^0\n1\n/);
  command.closeOutput();
  const { code, stderr } = await command.done;
  assert.deepEqual([code, stderr, await stopped.promise], [0, "", true]);
});

test("Ctrl-C cancels the call", async () => {
  const started = Promise.withResolvers();
  const wait = (_, { signal }) => (started.resolve(signal), once(signal, "abort").then(() => {}));
  await using t = await stage({ methods: { wait } });
  await using command = start(t, ["wait"]);
  const signal = await started.promise;
  const { code, stdout, stderr } = await command.kill("SIGINT");
  assert.deepEqual([code, stdout, stderr], [130, "", "holdfast: interrupted by SIGINT\n"]);
  await until(() => signal.aborted);
});

test("call takes the token and --wait", async () => {
  function authenticate(token) {
    if (token !== "sesame") throw new RefusedError("wrong token");
    return true;
  }
  await using t = await stage({ authenticate, methods: { ping: () => "pong" } });
  const [code, , stderr] = await call(t, ["ping"]);
  assert.match(stderr, /wrong token/);
  assert.equal(code, 3);
  t.proxy.cutAfterBytes = 1;
  const waiting = call(t, ["ping", "--wait"], { env: { HOLDFAST_TOKEN: "sesame" } });
  await t.proxy.until(() => t.proxy.cuts >= 2);
  t.proxy.cutAfterBytes = undefined;
  assert.deepEqual(await waiting, [0, '"pong"\n', ""]);
});

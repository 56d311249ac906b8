import assert from "node:assert/strict";
import { runInNewContext } from "node:vm";
import { decode } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import { captureConsole } from "../support/console.ts";

const carried = (value, useToJSON) => decode(encode(value, Infinity, useToJSON));
const everywhere = (v) => [v, { v }, new Map([[v, v]]), new Set([v])];

const userClass = () =>
  class User {
    name = "Ada";
    password = "secret";
    toJSON() {
      return { name: this.name, since: new Date(0) };
    }
  };

async function warningsOf(action) {
  using logged = captureConsole();
  await action();
  return logged.warnings;
}

Deno.test("useToJSON sends what toJSON returns, wherever the object stands", () => {
  const user = new (userClass())();
  const shown = { name: "Ada", since: new Date(0) };
  assert.deepEqual(carried(user, true), shown);
  assert.deepEqual(carried(everywhere(user), true), everywhere(shown));
});

Deno.test("useToJSON gives what JSON.stringify does, for every kind of object", () => {
  const hiding = (Base, ...args) =>
    new (class extends Base {
      toJSON() {
        return "hidden";
      }
    })(...args);
  const values = [
    ...[hiding(Array), hiding(Map), hiding(Set), hiding(Error), hiding(Uint8Array, 2)],
    new URL("https://example.com/"),
    { toJSON: (key) => key },
    { toJSON: () => null },
    { toJSON: "only a field" },
    { toJSON: () => ({ inner: { toJSON: () => 1 } }) },
    {
      a: 1,
      toJSON() {
        return this;
      },
    },
    {
      a: 1,
      toJSON() {
        return { ...this, b: 2 };
      },
    },
    runInNewContext("new (class { a = 1; toJSON() { return [2] } })()"),
  ];
  for (const value of [...values, values, { ...values }]) {
    assert.deepEqual(carried(value, true), JSON.parse(JSON.stringify(value)));
  }
});

Deno.test("a Date and a Buffer keep their kind, with no warning", async () => {
  const sent = [new Date(5), runInNewContext("new Date(5)"), Buffer.from([1])];
  const warnings = await warningsOf(() => {
    for (const option of [true, false, undefined]) {
      assert.deepEqual(carried(sent, option), [new Date(5), new Date(5), Uint8Array.of(1)]);
      assert.deepEqual(carried(sent[2], option), Uint8Array.of(1));
    }
  });
  assert.deepEqual(warnings, []);
});

Deno.test("otherwise the fields are sent, with one warning a class if the option is unset", async () => {
  const [First, Second] = [userClass(), userClass()];
  const fields = { name: "Ada", password: "secret" };
  const send = (Class, option) =>
    warningsOf(() =>
      assert.deepEqual(carried([new Class(), new Class()], option), [fields, fields])
    );
  assert.deepEqual(await send(First, false), []);
  const [warning, ...more] = await send(First);
  assert.match(warning, /instance of User .* useToJSON/);
  assert.deepEqual([more, await send(First)], [[], []]);
  assert.equal((await send(Second)).length, 1);
});

Deno.test("toJSON is called once, and its result is held to the limits", () => {
  let calls = 0;
  assert.deepEqual(carried({ a: [{ toJSON: () => ++calls }] }, true), { a: [1] });
  const endless = { toJSON: () => [endless] };
  const results = [
    () => assert.fail("boom"),
    () => Promise.resolve(),
    () => encode({}),
    () => [endless],
  ];
  for (const toJSON of results) {
    assert.throws(() => carried({ toJSON }, true), { name: "EncodeError" });
  }
  assert.throws(() => encode({ toJSON: () => "x".repeat(99) }, 50, true), {
    name: "MessageTooLargeError",
  });
});

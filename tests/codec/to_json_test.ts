import assert from "node:assert/strict";
import { runInNewContext } from "node:vm";
import { decode } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";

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

Deno.test("what toJSON returns is sent, wherever the object stands", () => {
  const user = new (userClass())();
  const shown = { name: "Ada", since: new Date(0) };
  assert.deepEqual(carried(user), shown);
  assert.deepEqual(carried(everywhere(user)), everywhere(shown));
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

Deno.test("a Date and a Buffer keep their kind", () => {
  const sent = [new Date(5), runInNewContext("new Date(5)"), Buffer.from([1])];
  for (const option of [true, false, undefined]) {
    assert.deepEqual(carried(sent, option), [new Date(5), new Date(5), Uint8Array.of(1)]);
    assert.deepEqual(carried(sent[2], option), Uint8Array.of(1));
  }
});

Deno.test("with useToJSON off, the fields are sent", () => {
  assert.deepEqual(carried([new (userClass())()], false), [{ name: "Ada", password: "secret" }]);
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

/** Values that cbor-x, left alone, would change or refuse. */
import assert from "node:assert/strict";
import { runInNewContext } from "node:vm";
import * as cborg from "npm:cborg@^4.2.0";
import fc from "npm:fast-check@^4.3.0";
import { decode, ValueReader } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import { MAX_DEPTH, MAX_ITEMS } from "../../limits.ts";
import { hex, join } from "../support/wire.ts";

const RUNS = { seed: 1, numRuns: 500 };
const carried = (value) => decode(encode(value));
const everywhere = (text) => [text, { [text]: text }, new Map([[text, text]]), new Set([text])];

Deno.test("a string keeps its leading U+FEFF at every length, and so do its neighbours", () => {
  const lengths = [0, 58, 59, 61, 62, 249, 252, 253, 65_529, 65_532, 65_533];
  const texts = lengths.flatMap((n) =>
    [1, 2].map((marks) => "\ufeff".repeat(marks) + "a".repeat(n))
  );
  const values = texts.flatMap((text) => [...everywhere(text), [hex("efbbbf"), Int16Array.of(1)]]);
  const reader = new ValueReader(
    join(hex("ff"), ...values.map((value) => encode(value))).subarray(1),
  );
  for (const value of values) {
    assert.deepEqual([reader.next(), reader.lastSize], [value, encode(value).length]);
  }
  assert.ok(reader.done);
});

Deno.test("every key arrives as an own property, in order, as JSON.parse gives it", () => {
  const name = fc.constantFrom(
    ...["__proto__", "__proto_", "__proto___", "__proto____proto__", "__proto__".padEnd(300, "é")],
    ...["constructor", "hasOwnProperty", "toJSON", "then", "\ufeff".repeat(30), "a"],
  );
  const { tree } = fc.letrec((tie) => ({
    tree: fc.oneof(
      { maxDepth: 3 },
      name,
      fc.array(fc.tuple(name, tie("tree")), { maxLength: 4 }).map(Object.fromEntries),
      tie("tree").map((inner) => [inner, new Set([inner]), new Map([["__proto__", inner]])]),
    ),
  }));
  fc.assert(
    fc.property(tree, tree, (first, second) => {
      const sent = [first, second].map((value) => encode(value));
      const reader = new ValueReader(join(...sent));
      assert.deepEqual([reader.next(), reader.next()].map((value) => encode(value)), sent);
    }),
    RUNS,
  );
  const ofIndefiniteLength = join(
    hex("bf"),
    encode("__proto__"),
    encode({ admin: true }),
    hex("ff"),
  );
  assert.deepEqual(decode(ofIndefiniteLength), JSON.parse('{"__proto__":{"admin":true}}'));
  assert.equal(decode(ofIndefiniteLength).admin, undefined);
});

Deno.test("a lone surrogate becomes one U+FFFD, and is valid UTF-8 on the wire", () => {
  const unit = fc.constantFrom("\ud800", "\udfff", "\ud7ff", "😀", "a", "€", "\ufeff");
  fc.assert(
    fc.property(fc.string({ unit, maxLength: 80, size: "max" }), fc.nat(40), (text, padding) => {
      const around = (inner) => [new Array(padding).fill(0), hex("eda080"), inner];
      const expected = text.toWellFormed();
      assert.deepEqual(carried(around(everywhere(text))), around(everywhere(expected)));
      assert.deepEqual(encode(text), encode(expected));
    }),
    RUNS,
  );
});

const KINDS = [
  ...["Uint8", "Uint8Clamped", "Int8", "Uint16", "Int16", "Uint32", "Int32", "Float32", "Float64"]
    .concat("BigInt64", "BigUint64")
    .map((kind) => `new ${kind}Array(Uint8Array.from({ length: 64 }, (_, i) => i).buffer, 8, 3)`),
  "Uint8Array.of(1, 2).buffer",
  "new DataView(Uint8Array.of(1, 2).buffer, 1)",
  "new (class extends DataView {})(Uint8Array.of(1, 2).buffer, 1)",
  "new Date(1500)",
  "({})",
  "[]",
  "Object.setPrototypeOf([1], null)",
  "new (class Point { x = 1 })()",
];

Deno.test("a value from another realm is written as this realm's is, however it is nested", () => {
  const wrappers = ["[1, $]", "({ a: $, b: 1 })", "new Set([$])", "new Map([[$, $], [1, 2]])"];
  const local = [(v) => v, (v) => [0, v], (v) => ({ v }), (v) => new Map([[v, new Set([v])]])];
  const nesting = fc.array(fc.constantFrom(...wrappers), { maxLength: 3 });
  for (const kind of KINDS) {
    fc.assert(
      fc.property(nesting, fc.constantFrom(...local), (levels, wrap) => {
        const source = levels.reduce((inner, outer) => outer.replaceAll("$", inner), kind);
        assert.deepEqual(encode(wrap(runInNewContext(source))), encode(wrap(eval(source))));
      }),
      { ...RUNS, numRuns: 12 },
    );
  }
});

Deno.test("a large byte array from another realm arrives, and the original is left alone", () => {
  const bytes = runInNewContext(`new Uint8Array(${2 * MAX_ITEMS})`);
  assert.deepEqual(carried(bytes), new Uint8Array(2 * MAX_ITEMS));
  const message = Object.freeze({ list: Object.freeze([bytes]) });
  assert.ok(carried(message).list[0] instanceof Uint8Array);
});

Deno.test("odd views and arrays arrive as bytes and arrays", () => {
  assert.deepEqual(carried(new (class extends DataView {})(hex("0102").buffer, 1)), hex("02"));
  assert.deepEqual(carried(Object.setPrototypeOf([1], null)), [1]);
  class Endless extends Array {
    *[Symbol.iterator]() {
      while (true) yield new Error();
    }
  }
  assert.deepEqual(carried(Endless.of(1)), [1]);
});

Deno.test("what is refused from this realm is refused from another", () => {
  for (
    const source of [
      ...["new Error()", "/a/", "Promise.resolve()", "new WeakMap()"],
      ...globalThis.Float16Array ? ["new Float16Array(1)"] : [],
      ...["new (class extends Map {})()", "new (class { #a })()", "[].values()", "Object(1)"],
      ...["({ [Symbol.toStringTag]: 'ArrayBuffer' })", "({ *[Symbol.iterator]() {} })"],
    ]
  ) assert.throws(() => encode([runInNewContext(source)]), { name: "EncodeError" }, source);
});

Deno.test("an array that grows while it is read fails the send", () => {
  const array = [{
    get grows() {
      return array.push(new URL("http://localhost/"));
    },
  }];
  assert.throws(() => encode(array), /its length changed while it was being read/);
});

Deno.test("a wide object that contains itself is refused once it has too many items", () => {
  const wide = Object.fromEntries(Array.from({ length: 100_000 }, (_, n) => [`field ${n}`, n]));
  assert.throws(() => encode(Object.assign(wide, { wide })), /the message has over [\d,]+ items/);
});

Deno.test("a getter that changes its answer to something the peer would refuse fails the send", () => {
  const deep = Array.from({ length: MAX_DEPTH }).reduce((inner) => [inner], 0);
  for (const second of [new Error(), /a/, deep, new Array(MAX_ITEMS).fill(0), 2n ** 99_999n]) {
    const answers = [1, second];
    const value = Object.defineProperty({}, "a", { get: () => answers.shift(), enumerable: true });
    assert.throws(() => encode(value), { name: "EncodeError", message: /changed while/ });
  }
});

Deno.test("a date whose seconds are an integer of any width is read", () => {
  const eightBytes = (n) => join(hex("c1"), encode(BigInt(n)));
  fc.assert(
    fc.property(fc.integer({ min: -8.64e12, max: 8.64e12 }), (seconds) => {
      const date = new Date(seconds * 1000);
      assert.deepEqual(decode(join(hex("c1"), cborg.encode(seconds))), date);
      const pair = join(hex("83"), eightBytes(seconds), encode(5n), eightBytes(1));
      assert.deepEqual(decode(pair), [date, 5n, new Date(1000)]);
    }),
    RUNS,
  );
  assert.ok(Number.isNaN(decode(eightBytes(2n ** 64n - 1n)).getTime()));
});

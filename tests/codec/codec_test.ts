import assert from "node:assert/strict";
import { inspect } from "node:util";
import * as cborg from "npm:cborg@^4.2.0";
import fc from "npm:fast-check@^4.3.0";
import { checkValue } from "../../codec/check.ts";
import { decode, ValueReader } from "../../codec/decode.ts";
import { encode, encodeInto } from "../../codec/encode.ts";
import { MAX_BIGINT_BYTES, MAX_DEPTH, MAX_ITEMS } from "../../limits.ts";
import { pattern } from "../support/pair.ts";
import { hex, join } from "../support/wire.ts";

const RUNS = { seed: 1, numRuns: 500 };
const REFUSED = { name: "ProtocolError" };

// The documented exceptions are left out: -0 and lone surrogates.
const text = fc.string({ unit: "binary", maxLength: 90 });
const key = fc.oneof(
  text,
  fc.constantFrom("constructor", "__proto__", "toJSON", "then", "length", "0"),
);
const number = fc.oneof(fc.double(), fc.maxSafeInteger(), fc.integer()).map((n) => n + 0);
// So are dates over 139,000 years away, where CBOR's seconds no longer hold every millisecond.
const date = fc.integer({ min: -(2 ** 42) * 1000, max: 2 ** 42 * 1000 }).map((ms) => new Date(ms));
const plainLeaves = [text, number, fc.boolean(), fc.constant(null), fc.uint8Array()];
const record = (values) =>
  fc.array(fc.tuple(key, values), { maxLength: 5 }).map(Object.fromEntries);
const { plain, value } = fc.letrec((tie) => ({
  plain: fc.oneof({ maxDepth: 4 }, ...plainLeaves, fc.array(tie("plain")), record(tie("plain"))),
  value: fc.oneof(
    { maxDepth: 4 },
    fc.oneof(...plainLeaves, fc.constant(undefined), fc.bigInt(), date),
    fc.oneof(
      ...["int8", "uint8Clamped", "int16", "uint16", "int32", "uint32", "float32", "float64"]
        .concat("bigInt64", "bigUint64").map((kind) => fc[`${kind}Array`]()),
    ),
    fc.array(tie("value"), { maxLength: 5 }),
    record(tie("value")),
    fc.array(tie("value"), { maxLength: 5 }).map((items) => new Set(items)),
    fc.uniqueArray(fc.tuple(tie("value"), tie("value")), {
      maxLength: 4,
      selector: ([key]) => fc.stringify(key),
    }).map((all) => new Map(all)),
  ),
}));

function assertRoundTrip(value) {
  assert.deepEqual(decode(encode(value)), value);
}

Deno.test("every kind of value comes back equal", () => {
  fc.assert(fc.property(value, assertRoundTrip), { ...RUNS, numRuns: 2_000 });
});

Deno.test("a value is not changed by those that are decoded after it", () => {
  fc.assert(
    fc.property(fc.array(value, { minLength: 2, maxLength: 4 }), (values) => {
      assert.deepEqual(values.map((value) => decode(encode(value))), values);
    }),
    RUNS,
  );
});

Deno.test("numbers, lengths and dates come back equal on both sides of each CBOR width", () => {
  for (const step of [-2, -1, 0, 1]) {
    for (const edge of [24, 2 ** 8, 2 ** 16, 2 ** 31, 2 ** 32, 2 ** 53, 2 ** 64, 2 ** 72]) {
      const big = BigInt(edge) + BigInt(step);
      assertRoundTrip([edge + step, -edge - step, big, -big]);
    }
    for (const length of [24, 32, 64, 2 ** 8, 2 ** 16].map((edge) => edge + step)) {
      const keys = Array.from({ length }, (_, index) => [`k${index}`, index]);
      const bytes = pattern(length);
      [bytes, [bytes], "a".repeat(length), "€".repeat(length), [...bytes]].forEach(assertRoundTrip);
      if (length < 1000 || step === 0) {
        [Object.fromEntries(keys), new Map(keys)].forEach(assertRoundTrip);
      }
    }
    assertRoundTrip([0, 2 ** 32 * 1000, 8.64e15 - 1].map((ms) => new Date(ms + step)));
  }
  assertRoundTrip([NaN, Infinity, -Infinity, { gone: undefined }]);
  assert.ok(Number.isNaN(decode(encode(new Date(NaN))).getTime()));
});

Deno.test("a view sends only its own bytes, and a Buffer arrives as a plain Uint8Array", () => {
  const { buffer } = pattern(256);
  for (const Kind of [Uint8Array, Int8Array, Uint16Array, Float64Array, BigInt64Array]) {
    assertRoundTrip(new Kind(buffer, 16, 3));
    assertRoundTrip({ inside: new Kind(buffer, 16, 3) });
  }
  assert.deepEqual(decode(encode(Buffer.from("hi"))), hex("6869"));
  assert.deepEqual(decode(encode([Buffer.from("hi")])), [hex("6869")]);
  assert.deepEqual(decode(encode(hex("6869").buffer)), hex("6869"));
  assert.deepEqual(decode(encode(new DataView(hex("006869").buffer, 1))), hex("6869"));
});

Deno.test("values that stand end to end are read one by one, with their sizes", () => {
  const values = fc.array(fc.oneof(value, fc.constant("x".repeat(5_000))), { maxLength: 30 });
  fc.assert(
    fc.property(values, (values) => {
      const encoded = values.map((value) => encode(value));
      const reader = new ValueReader(join(hex("ff"), ...encoded).subarray(1));
      const read = values.map(() => [reader.next(), reader.lastSize]);
      assert.deepEqual(read, values.map((value, index) => [value, encoded[index].length]));
      assert.ok(reader.done);
    }),
    { ...RUNS, numRuns: 100 },
  );
});

Deno.test("an independent CBOR library reads what is sent, in its strict mode", () => {
  fc.assert(
    fc.property(plain, (value) => {
      // That library takes this key for the prototype.
      fc.pre(!JSON.stringify(value).includes('"__proto__"'));
      assert.deepEqual(cborg.decode(encode(value), { strict: true }), value);
    }),
    RUNS,
  );
});

Deno.test("the other kinds use their registered tags", () => {
  const tags = [];
  for (const tag of [1, 2, 3, 69, 258, 259]) tags[tag] = (content) => ({ tag, content });
  const read = (value) => cborg.decode(encode(value), { tags, useMaps: true });
  assert.deepEqual(read(new Date(1500)), { tag: 1, content: 1.5 });
  assert.deepEqual(read(2n ** 64n), { tag: 2, content: hex("01 0000000000000000") });
  assert.deepEqual(read(-1n - 2n ** 64n), { tag: 3, content: hex("01 0000000000000000") });
  assert.deepEqual(read(Uint16Array.of(1)), { tag: 69, content: hex("0100") });
  assert.deepEqual(read(new Set([1])), { tag: 258, content: [1] });
  assert.deepEqual(read(new Map([[1, 2]])), { tag: 259, content: new Map([[1, 2]]) });
});

Deno.test("other encoders' forms are read: half floats, open-ended lists and text dates", () => {
  assert.deepEqual(decode(hex("9f f93e00 bf 6161 01 ff ff")), [1.5, { a: 1 }]);
  assert.deepEqual(decode(join(hex("c0"), encode("1970-01-01T00:00:01Z"))), new Date(1000));
});

Deno.test("a __proto__ key changes no prototype", () => {
  const arrived = decode(encode(JSON.parse('{"__proto__":{"admin":true}}')));
  assert.equal(Object.getPrototypeOf(arrived), Object.prototype);
  assert.equal(arrived.admin, undefined);
});

Deno.test("a value that would not arrive whole is an EncodeError that says where it is", () => {
  const cycle = {};
  cycle.self = cycle;
  const values = [
    ...[
      Promise.resolve(),
      new WeakMap(),
      new Blob([]),
      new Error(),
      /a/,
    ],
    ...[() => {}, Symbol(), cycle, Object(1), new SharedArrayBuffer(1)],
    ...globalThis.Float16Array ? [new Float16Array(1)] : [],
    // Bun gives these a `toJSON`.
    ...[new URLSearchParams("a=1"), new Headers()].filter((value) => !value.toJSON),
    ...[new ReadableStream(), [1].values(), (async function* () {})()],
    new (class {
      #hidden;
    })(),
    { async *[Symbol.asyncIterator]() {} },
    { *[Symbol.iterator]() {} },
  ];
  const untouched = { reserve: assert.fail, put: assert.fail };
  for (const bad of values) {
    const error = { name: "EncodeError", message: /value\.list\[1\]/ };
    assert.throws(
      () => encodeInto({ list: [0, bad] }, untouched, Infinity),
      error,
      inspect(bad),
    );
    assertRoundTrip({ still: "fit" });
  }
});

Deno.test("a getter that throws or encodes fails its own value and no other", () => {
  for (const get of [() => assert.fail("boom"), () => encode({ inner: 1 })]) {
    const value = Object.defineProperty({}, "field", { get, enumerable: true });
    assert.throws(() => encode(value), { name: "EncodeError" });
    assertRoundTrip({ still: "fit" });
  }
});

Deno.test("the size limit is exact", () => {
  fc.assert(
    fc.property(value, (value) => {
      const bytes = encode(value);
      assert.deepEqual(encode(value, bytes.length), bytes);
      assert.throws(() => encode(value, bytes.length - 1), { name: "MessageTooLargeError" });
    }),
    RUNS,
  );
});

Deno.test("encoded bytes stay as they are after a message that outgrows the working buffer", () => {
  const first = encode({ a: "b" });
  assertRoundTrip({ large: "x".repeat(6 * 2 ** 20) });
  assertRoundTrip({ text: "y".repeat(100) });
  assert.deepEqual(first, hex("a1 6161 6162"));
});

Deno.test("sender and receiver agree on the deepest value", () => {
  const wrappers = [(v) => [v], (v) => ({ v }), (v) => new Set([v]), (v) => new Map([[v, 0]])];
  const levels = fc.array(fc.constantFrom(...wrappers), {
    minLength: MAX_DEPTH,
    maxLength: MAX_DEPTH,
  });
  fc.assert(
    fc.property(
      levels,
      fc.constantFrom(0, new Date(0), 2n ** 80n, new Int16Array(1)),
      (all, leaf) => {
        const deepest = all.reduce((inner, wrap) => wrap(inner), leaf);
        assert.deepEqual(encode(decode(encode(deepest))), encode(deepest));
        assert.throws(() => encode([deepest]), { name: "EncodeError", message: /nested/ });
        assert.throws(() => decode(join(hex("81"), encode(deepest))), REFUSED);
      },
    ),
    { ...RUNS, numRuns: 30 },
  );
});

Deno.test("sender and receiver agree on the most items, however each kind is counted", () => {
  const kinds = [{ a: 1 }, new Map([[1, 2]]), new Set([1]), new Date(1), new Int16Array(9)];
  const bigints = [2n ** 64n - 1n, 2n ** 64n, -(2n ** 64n), -1n - 2n ** 64n, 2n ** 79n];
  // The list, its kinds, and its bigints with an item for each byte of a bignum.
  const counted = 1 + (3 + 3 + 2 + 1 + 1) + (5 + 0 + 9 + 8 + 9 + 10);
  const most = [...kinds, ...bigints].concat(new Array(MAX_ITEMS - counted).fill(0));
  const bytes = encode(most);
  assert.equal(checkValue(bytes, 0), bytes.length);
  assert.throws(() => encode([most]), { name: "EncodeError", message: /items/ });
  assert.throws(() => decode(join(hex("81"), bytes)), { ...REFUSED, message: /items/ });
});

Deno.test("sender and receiver agree on the largest bigint", () => {
  const bound = 2n ** BigInt(8 * MAX_BIGINT_BYTES);
  assertRoundTrip([bound - 1n, -bound]);
  for (const over of [bound, -bound - 1n]) {
    assert.throws(() => encode(over), { name: "EncodeError" });
  }
  assert.throws(() => decode(join(hex("c2"), encode(pattern(MAX_BIGINT_BYTES + 1)))), REFUSED);
});

const HOSTILE = {
  "nothing": "",
  "an open-ended list with no end": "9f",
  "a stray break": "ff",
  "a break in place of a map's value": "bf 00 ff",
  "a huge array": "9a 01e00000",
  "a huge map": "bb ffffffffffffffff",
  "huge text": "7a ffffffff",
  "huge bytes": "5a ffffffff",
  "bytes with half a length": "59 01",
  "bytes after the value": "00 00",
  "deep arrays": "81".repeat(100_000) + "00",
  "deep tags": "c1".repeat(100_000) + "00",
  "packed values": "d833 84 80 80 80 00",
  "a cycle": "d81c 81 d81d 00",
  "an Error": "d81b 82 654572726f72 60",
  "a record": "d9dfff 83 19e000 81 6161 01",
  "an unknown tag": "d904d2 00",
  "a byte array around a map": "d840 a1 666c656e677468 1a40000000",
  "a long bignum": "c2 5a00040000" + "ff".repeat(2 ** 18),
  "a mebibyte of empty maps": "9a 00100000" + "a0".repeat(2 ** 20),
  "a mebibyte of empty byte strings": "9a 00100000" + "40".repeat(2 ** 20),
  "a reserved head": "1c",
  "an unassigned simple value": "f0",
  "open-ended text": "7f 6161 ff",
  "a map as a key": "a1 a0 00",
  "a Map that fails half way": "d90103 a1 00 a1 a0 00",
  "a Map with an 8-byte length that fails": "d90103 bb 0000000100000000",
  "a typed array with half an element": "d845 43 010203",
};

Deno.test("hostile CBOR is refused, and the codec is fit for the next value", () => {
  for (const [name, bytes] of Object.entries(HOSTILE)) {
    assert.throws(() => decode(hex(bytes)), REFUSED, name);
    assertRoundTrip({ object: { a: 1 }, map: new Map([[1, {}]]) });
  }
});

Deno.test("damaged CBOR gives a value or a ProtocolError, and never affects the next value", () => {
  const damage = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 3 });
  fc.assert(
    fc.property(value, damage, (value, damage) => {
      const bytes = encode(value);
      assert.throws(() => decode(bytes.slice(0, damage[0][0] % bytes.length)), REFUSED);
      for (const [at, byte] of damage) bytes[at % bytes.length] = byte;
      try {
        decode(bytes);
      } catch (error) {
        assert.equal(error.name, "ProtocolError");
      }
      assertRoundTrip({ object: { a: 1 } });
    }),
    { ...RUNS, numRuns: 2_000 },
  );
});

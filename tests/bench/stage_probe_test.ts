import "../../bench/stages/traps.ts";
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import fc from "npm:fast-check@^4.3.0";
import { Probe } from "../../bench/stages/probe.ts";
import { encode } from "../../codec/encode.ts";

const SOURCE = new Uint8Array(4096);
const TARGET = new Uint8Array(4096);
const [NODE_SOURCE, NODE_TARGET] = [Buffer.alloc(4096), Buffer.alloc(4096)];
const SCOPES = ["a", "b", "c"];
const NOTHING = { buffers: 0, bufferBytes: 0, copiedBytes: 0 };

/** An action on `n` bytes, how many buffers of that size it makes, and how often it copies them. */
const ACTIONS = [
  [(n) => new Uint8Array(n), 1, 0],
  [(n) => new ArrayBuffer(n), 1, 0],
  [(n) => new Uint8Array(new ArrayBuffer(n)), 1, 0],
  [(n) => new Float64Array(n / 8), 1, 0],
  [(n) => Buffer.allocUnsafeSlow(n), 1, 0],
  [(n) => new Uint8Array(SOURCE.subarray(0, n)), 1, 1],
  [(n) => SOURCE.slice(8, 8 + n), 1, 1],
  [(n) => SOURCE.buffer.slice(0, n), 1, 1],
  [(n) => TARGET.set(SOURCE.subarray(0, n), 8), 0, 1],
  [(n) => new Uint32Array(TARGET.buffer).set(new Uint32Array(SOURCE.buffer, 0, n / 4)), 0, 1],
  [(n) => TARGET.copyWithin(0, 8, 8 + n), 0, 1],
  [(n) => TARGET.copyWithin(TARGET.length - n, 0), 0, 1],
  [(n) => NODE_SOURCE.copy(NODE_TARGET, 0, 0, n), 0, 1],
  [(n) => NODE_TARGET.utf8Write("x".repeat(n), 0), 0, 1],
  [(n) => new TextDecoder().decode(SOURCE.subarray(0, n)), 0, 1],
  [(n) => SOURCE.subarray(0, n), 0, 0],
  [(n) => NODE_SOURCE.slice(0, n), 0, 0],
  [(n) => new Uint8Array(SOURCE.buffer, 0, n), 0, 0],
];

const size = fc.integer({ min: 1, max: 256 }).map((words) => words * 8);
const work = fc.tuple(fc.constantFrom(...ACTIONS), size);

Deno.test("every buffer and copy is charged once, to the scope that it happened in", () => {
  const visits = fc.array(fc.tuple(fc.constantFrom(...SCOPES), fc.array(work)));
  const property = fc.property(visits, (visits) => {
    const expected = Object.fromEntries(SCOPES.map((scope) => [scope, { ...NOTHING }]));
    using probe = new Probe();
    for (const [scope, actions] of visits) {
      probe.enter(scope);
      for (const [[action, buffers, copies], n] of actions) {
        action(n);
        expected[scope].buffers += buffers;
        expected[scope].bufferBytes += buffers * n;
        expected[scope].copiedBytes += copies * n;
      }
      probe.leave();
    }
    for (const scope of SCOPES) assert.deepEqual(probe.tally(scope), expected[scope]);
  });
  fc.assert(property, { seed: 1 });
});

Deno.test("any buffer or copy between scopes rejects the measurement, and a view does not", () => {
  const property = fc.property(work, ([[action, buffers, copies], n]) => {
    using probe = new Probe();
    action(n);
    if (buffers + copies === 0) assert.deepEqual(probe.tally("a"), NOTHING);
    else assert.throws(() => probe.tally("a"), /InvalidMeasurement: work escaped/);
  });
  fc.assert(property, { seed: 2 });
});

Deno.test("a probe whose traps are gone rejects the measurement instead of counting zero", () => {
  const probe = new Probe();
  probe.enter("a");
  probe[Symbol.dispose]();
  assert.throws(() => probe.leave(), /InvalidMeasurement: the probe is not installed/);
  assert.throws(() => probe.enter("a"), /InvalidMeasurement: the probe is not installed/);
});

Deno.test("scopes cannot overlap, and neither can probes", () => {
  using probe = new Probe();
  probe.enter("a");
  assert.throws(() => probe.enter("b"), /"b" began while another scope was open/);
  assert.throws(() => new Probe(), /another probe is installed/);
});

Deno.test("disposal puts the built-ins back", () => {
  const builtIns = () => [Uint8Array, ArrayBuffer, SOURCE.set, SOURCE.slice, NODE_SOURCE.copy];
  const before = builtIns();
  {
    using _probe = new Probe();
    builtIns().forEach((builtIn, i) => assert.notEqual(builtIn, before[i]));
  }
  builtIns().forEach((builtIn, i) => assert.equal(builtIn, before[i]));
});

Deno.test("the probe sees the buffers and copies inside cbor-x", () => {
  const bytes = new Uint8Array(8 << 20);
  using probe = new Probe();
  for (const [scope, value] of [["bare", bytes], ["through cbor-x", [bytes]]]) {
    probe.enter(scope);
    encode(value);
    probe.leave();
  }
  const [bare, through] = [probe.tally("bare"), probe.tally("through cbor-x")];
  assert.ok(through.bufferBytes - bare.bufferBytes >= bytes.length);
  assert.ok(through.copiedBytes - bare.copiedBytes >= bytes.length);
});

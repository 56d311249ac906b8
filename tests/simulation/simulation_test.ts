import assert from "node:assert/strict";
import { NOTHING, Receiver } from "../../session/lanes/receiver.ts";
import { Sender } from "../../session/lanes/sender.ts";
import { simulate } from "./simulate.ts";

/** Of pairs, which have the even seeds. `deno task simulate` runs 5,000 of them. */
const SEEDS = 400;

async function simulateAll() {
  const stories = [];
  for (let seed = 0; seed < SEEDS; seed++) stories.push(await simulate(2 * seed));
  return stories;
}

/** Runs the simulator with a method replaced, and expects it to name a seed and this symptom. */
async function catches(prototype, name, plant, symptom) {
  const original = prototype[name];
  prototype[name] = plant(original);
  try {
    await assert.rejects(
      simulateAll,
      ({ message }) => /^seed \d+/.test(message) && symptom.test(message),
    );
  } finally {
    prototype[name] = original;
  }
}

Deno.test("the guarantees hold through cuts, silence, closes, aborts and crashes", async () => {
  const stories = await simulateAll();
  assert.ok(
    stories.filter(({ counts }) => counts.link > 3).length > SEEDS / 5,
    "the links hardly failed",
  );
  assert.ok(
    stories.filter(({ counts }) => counts.restart > 2).length > SEEDS / 8,
    "processes hardly crashed",
  );
});

Deno.test("a seed tells the same story every time", async () => {
  const traceOf = async (seed) => {
    const lines = [];
    return [await simulate(seed, (line) => lines.push(line)), lines];
  };
  for (let seed = 0; seed < 30; seed++) assert.deepEqual(await traceOf(seed), await traceOf(seed));
});

Deno.test("the simulator catches a resend that is skipped", async () => {
  await catches(Sender.prototype, "rewind", (rewind) =>
    function () {
      rewind.call(this);
      const frame = this.resending && this.peek();
      if (frame) this.advance(frame);
    }, /protocol|stuck|no progress/);
});

Deno.test("the simulator catches a message that is delivered twice", async () => {
  await catches(Receiver.prototype, "take", (take) =>
    function (transform) {
      const value = take.call(this, transform);
      if (value === NOTHING || this.name !== "") return value;
      if (this.position === 5) this.planted = value;
      return this.position === 6 ? this.planted ?? value : value;
    }, /repeated or reordered/);
});

Deno.test("the simulator catches an acknowledgement that runs ahead of its commit", async () => {
  await catches(Receiver.prototype, "announce", (announce) =>
    function () {
      const { received, arrived } = this.arrivals;
      const positions = announce.call(this);
      return this.log ? { ...positions, received, acknowledged: arrived } : positions;
    }, /has lost messages|silently lost/);
});

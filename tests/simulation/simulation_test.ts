import assert from "node:assert/strict";
import { NOTHING, Receiver } from "../../session/lanes/receiver.ts";
import { Sender } from "../../session/lanes/sender.ts";
import { simulate } from "./simulate.ts";

/** `deno task simulate` runs 10,000. */
const SEEDS = 400;

async function simulateAll() {
  const stories = [];
  for (let seed = 0; seed < SEEDS; seed++) stories.push(await simulate(seed));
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
  assert.ok(stories.filter(({ links }) => links > 3).length > SEEDS / 4, "the links hardly failed");
  assert.ok(
    stories.filter(({ restarts }) => restarts > 2).length > SEEDS / 8,
    "processes hardly crashed",
  );
});

Deno.test("a stored session that has ended is read to its end, survives an abort, and is erased", async () => {
  for (const seed of [2158, 3486, 5134]) await assert.doesNotReject(simulate(seed));
});

Deno.test("a seed tells the same story every time", async () => {
  for (const seed of [1, 2, 3, 4, 5]) assert.deepEqual(await simulate(seed), await simulate(seed));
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

/**
 * Runs the whole library, from `connect` and `serve` down to a simulated link and store, in virtual
 * time. Each seed is one story: faults first, then calm, in which everything has to finish. An even
 * seed tells of a pair, one that ends in 7 of `createClient`'s messages, one that ends in 9 of
 * feeds and mailboxes, and any other of a fleet.
 */
import assert from "node:assert/strict";
import { FleetStory } from "./fleet/story.ts";
import { LogsStory } from "./logs/story.ts";
import { PairStory } from "./pair.ts";
import { ResendingStory } from "./resending.ts";
import { World } from "./world.ts";

const LIMIT_MS = 900_000;
const BY_LAST_DIGIT = { 7: ResendingStory, 9: LogsStory };

/** The collector does not run by the seed, so in a story nothing that is held weakly goes. */
class StrongRef {
  constructor(target) {
    this.deref = () => target;
  }
}

/** Rejects with an error that names the seed. Resolves to a summary of the story. */
export async function simulate(seed, trace) {
  const world = new World(seed, trace);
  const story = new (seed % 2 === 0 ? PairStory : BY_LAST_DIGIT[seed % 10] ?? FleetStory)(world);
  const { WeakRef } = globalThis;
  Object.assign(globalThis, { WeakRef: StrongRef });
  try {
    await world.run(Promise.race([story.tell(), story.failure.promise]), LIMIT_MS);
    story.check();
    return { title: story.title, counts: world.counts, at: world.now };
  } catch (cause) {
    throw new Error(
      `seed ${seed} (${story.title}) failed: ${cause.message}\n` +
        `Repeat it with: deno task simulate --seed ${seed}`,
      { cause },
    );
  } finally {
    Object.assign(globalThis, { WeakRef });
  }
}

/** How often each kind of thing happened in all of these stories. */
export function totalsOf(stories) {
  const totals = {};
  for (const { counts } of stories) {
    for (const [kind, count] of Object.entries(counts)) totals[kind] = (totals[kind] ?? 0) + count;
  }
  return totals;
}

/** Tells these stories, and fails unless each kind of thing happened at least so often in them. */
export async function checkCounts(seeds, leastCounts) {
  const stories = [];
  for (const seed of seeds) stories.push(await simulate(seed));
  const totals = totalsOf(stories);
  for (const [kind, least] of Object.entries(leastCounts)) {
    assert.ok(totals[kind] >= least, `"${kind}" happened only ${totals[kind] ?? 0} times`);
  }
}

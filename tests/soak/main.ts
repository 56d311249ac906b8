/** `deno task soak [--minutes 10] [--seed 1]`: mixed load that fails on a wrong delivery or a leak. */
import assert from "node:assert/strict";
import { parseArgs } from "node:util";
import { valkeyStore } from "../../store/valkey.ts";
import { sleep } from "../support/pair.ts";
import { seeded } from "../support/programs.ts";
import { startValkey, valkeyMissing } from "../support/valkey.ts";
import { countHandles, formatSample, growthIn, takeSample } from "./gauges.ts";
import { startWorld } from "./world.ts";

const CPU_SHARE = 1 / 3;
const SAMPLES = 60;
const SAMPLES_PER_LINE = 6;
const HANG_MS = 60_000;
const EXIT_MS = 5_000;

function fail(message, code = 1) {
  console.error(`soak: ${message}`);
  Deno.exit(code);
}

function readFlags() {
  const options = {
    minutes: { type: "string", default: "10" },
    seed: { type: "string", default: "1" },
  };
  try {
    return Object.fromEntries(
      Object.entries(parseArgs({ args: Deno.args, options }).values).map(([flag, text]) => {
        if (Number(text) > 0 && Number.isFinite(Number(text))) return [flag, Number(text)];
        throw new Error(`--${flag} takes a positive number, not "${text}"`);
      }),
    );
  } catch (error) {
    fail(error.message, 2);
  }
}

function cpuMs() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

/** Runs `use` with a function that plays one round, in a world without a store and in one for each. */
async function inWorlds(use) {
  await using plain = await startWorld(random, totals);
  await using stored = await startWorld(random, totals, Deno.makeTempDirSync({ dir: folder }));
  await using valkey = valkeyMissing ? undefined : await startValkey(["--appendonly", "no"]);
  await using shared = valkey &&
    await startWorld(random, totals, undefined, await valkeyStore(valkey.url));
  await use(async () => {
    const watchdog = setTimeout(fail, HANG_MS, `a round hung for ${HANG_MS / 1000} s`);
    await Promise.all([plain.round(), stored.round(), shared?.round()]);
    clearTimeout(watchdog);
  });
}

const { minutes, seed } = readFlags();
if (valkeyMissing) console.log("There is no valkey-server, so that store is left out.");
const random = seeded(seed);
const totals = {
  sessions: 0,
  cuts: 0,
  messages: 0,
  calls: 0,
  streams: 0,
  broadcasts: 0,
  feeds: 0,
  letters: 0,
  events: 0,
};
const folder = Deno.makeTempDirSync({ prefix: "holdfast-soak-" });
addEventListener("unload", () => Deno.removeSync(folder, { recursive: true }));

// Deno keeps descriptors of its own: some from first use, and two from within its first second.
await inWorlds((round) => round());
await sleep(1_500);
const baseline = countHandles().descriptors;

const samples = [];
const [startedAt, cpuAtStart] = [performance.now(), cpuMs()];
const elapsedMs = () => performance.now() - startedAt;
await inWorlds(async (round) => {
  const ms = minutes * 60_000;
  for (let dueMs = 0; elapsedMs() < ms || samples.length < 6;) {
    await round();
    await sleep(Math.max(0, (cpuMs() - cpuAtStart) / CPU_SHARE - elapsedMs()));
    if (elapsedMs() < dueMs) continue;
    dueMs += ms / SAMPLES;
    if (samples.push(takeSample(folder)) % SAMPLES_PER_LINE === 0) {
      console.log(
        `${(elapsedMs() / 1000).toFixed(0).padStart(5)} s  ${formatSample(samples.at(-1))}`,
      );
    }
  }
});
const share = (cpuMs() - cpuAtStart) / elapsedMs();
const counts = Object.entries(totals).map(([name, count]) =>
  `${count.toLocaleString("en")} ${name}`
);
console.log(`${counts.join(", ")}; ${(100 * share).toFixed(0)}% of a core; seed ${seed}`);
assert.ok(Object.values(totals).every(Boolean), "some kind of load never ran");

const faults = growthIn(samples);
// A link may linger for a moment after its session has ended.
const left = () => ({ ...countHandles(), descriptors: countHandles().descriptors - baseline });
for (let looks = 0; looks < 150 && (left().timers > 0 || left().descriptors > 0); looks++) {
  await sleep(20);
}
for (const [name, count] of Object.entries(left())) {
  if (count > 0) faults.push(`${name} left after shutdown: ${count}`);
}
if (faults.length > 0) fail(faults.join("; "));

console.log("ok: every delivery checked, memory flat, no socket or timer left");
setTimeout(fail, EXIT_MS, "the process does not exit by itself").unref();

/** For `deno bench`. A time is for a batch, whose size is in the group's name. */
import { parseArgs } from "node:util";
import { reportIgnored } from "./loopback.ts";
import { groupOf, openSuite } from "./suite.ts";

const { values } = parseArgs({
  args: Deno.args,
  options: { ms: { type: "string" }, group: { type: "string", multiple: true } },
});

const WARM_UP_MS = 30;

// The sockets stay open until the process ends.
for (const [row, entrants] of Map.groupBy(await openSuite(new DisposableStack()), groupOf)) {
  if (values.group && !values.group.includes(row)) continue;
  const group = `${row} (×${entrants[0].operations})`;
  if (entrants[0].ignore) reportIgnored(group);
  for (const { variant, ignore, run } of entrants) {
    const length = values.ms && !ignore ? await iterationsIn(Number(values.ms), run) : {};
    Deno.bench({ group, name: variant, ignore, ...length, fn: run });
  }
}

/** `deno bench` takes a number of iterations, but no time limit. */
async function iterationsIn(ms: number, run: () => unknown) {
  const trialMs = Math.min(ms, WARM_UP_MS);
  let calls = 0;
  const end = performance.now() + trialMs;
  for (; calls === 0 || performance.now() < end; calls++) await run();
  return { warmup: calls, n: Math.ceil(calls * ms / trialMs) };
}

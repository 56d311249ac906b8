/** For `deno bench -A bench/micro`. A time is for a batch, whose size is in the group's name. */
import { parseArgs } from "node:util";
import { groupOf, openSuite } from "./suite.ts";

const { values } = parseArgs({
  args: Deno.args,
  options: { ms: { type: "string" }, group: { type: "string", multiple: true } },
});

const WARM_UP_MS = 30;

// The sockets stay open until the process ends.
for (const entrant of await openSuite(new DisposableStack())) {
  const { variant, operations, run } = entrant;
  if (values.group && !values.group.includes(groupOf(entrant))) continue;
  const length = values.ms ? await iterationsIn(Number(values.ms), run) : {};
  Deno.bench({ group: `${groupOf(entrant)} (×${operations})`, name: variant, ...length, fn: run });
}

/** `deno bench` takes a number of iterations, but no time limit. */
async function iterationsIn(ms: number, run: () => unknown) {
  const trialMs = Math.min(ms, WARM_UP_MS);
  let calls = 0;
  const end = performance.now() + trialMs;
  for (; calls === 0 || performance.now() < end; calls++) await run();
  return { warmup: calls, n: Math.ceil(calls * ms / trialMs) };
}

/** `deno task bench`: Holdfast against bare sockets on each runtime, and its memory under load. */
import { measureDuels } from "./harness/duel.ts";
import { runCommand, selected } from "./harness/settings.ts";
import { LINK_ROWS } from "./limit/links.ts";
import { measureMemory, MEMORY_ROWS } from "./limit/memory.ts";
import { measureRuntimes, RUNTIME_ROWS } from "./limit/runtimes.ts";
import { SHARE_ROWS } from "./limit/shares.ts";
import { SPEED_ROWS } from "./limit/speed.ts";

await runCommand({
  region: "bench",
  runMs: 1000,
  rows: [...SPEED_ROWS, ...MEMORY_ROWS],
  async measure(settings) {
    const speed = selected(SPEED_ROWS, settings);
    const memory = selected(MEMORY_ROWS, settings);
    const tables = [];
    if (speed.length > 0) tables.push(await measureDuels(speed, settings));
    if (memory.length > 0) tables.push(await measureMemory(memory, settings));
    return tables;
  },
}, {
  region: "links",
  runMs: 1000,
  rows: LINK_ROWS,
  measure: async (settings) => [
    await measureDuels(selected(LINK_ROWS, settings), {
      ...settings,
      runs: Math.min(3, settings.runs),
    }),
  ],
}, {
  region: "shares",
  runMs: 1000,
  rows: SHARE_ROWS,
  measure: async (settings) => [await measureDuels(selected(SHARE_ROWS, settings), settings)],
}, {
  region: "runtimes",
  runMs: 500,
  rows: RUNTIME_ROWS,
  measure: (settings) => measureRuntimes(selected(RUNTIME_ROWS, settings), settings),
});

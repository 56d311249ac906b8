/** `deno task bench:scale`: whether cost grows faster than the work. */
import { type Duel, measureDuels } from "../harness/duel.ts";
import { runCommand, selected } from "../harness/settings.ts";
import { HOLDFAST, throughput } from "../harness/workloads.ts";
import { HOSTILE_ROWS, measureHostile } from "./hostile.ts";
import { measureRestarts, RESTART_ROWS } from "./restarts.ts";
import { measureSessions, SESSION_ROWS } from "./sessions.ts";

const SIZE_ROWS: Duel[] = [{
  name: "Messages of 16 MB",
  metric: ["megabytesPerSecond", "MB/s"],
  holdfast: throughput(HOLDFAST, 16e6),
  baseline: throughput({ ...HOLDFAST, name: "Messages of 1.6 MB" }, 1.6e6),
  target: { atLeast: 1 },
}];

await runCommand({
  region: "scale",
  runMs: 1000,
  rows: [...SESSION_ROWS, ...SIZE_ROWS],
  async measure(settings) {
    const sessions = selected(SESSION_ROWS, settings);
    const sizes = selected(SIZE_ROWS, settings);
    const tables = [];
    if (sessions.length > 0) tables.push(await measureSessions(sessions, settings));
    if (sizes.length > 0) tables.push(await measureDuels(sizes, settings));
    return tables;
  },
}, {
  region: "restart",
  runMs: 0,
  rows: RESTART_ROWS,
  measure: async (settings) => [await measureRestarts(selected(RESTART_ROWS, settings), settings)],
}, {
  region: "hostile",
  runMs: 45_000,
  rows: HOSTILE_ROWS,
  measure: async (settings) => [await measureHostile(selected(HOSTILE_ROWS, settings), settings)],
});

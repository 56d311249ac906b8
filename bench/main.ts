/** `deno task bench`: Holdfast against bare sockets, and its memory under load. */
import { runCommand, selected } from "./harness/settings.ts";
import { measureMemory, MEMORY_ROWS } from "./limit/memory.ts";
import { measureSpeed, SPEED_ROWS } from "./limit/speed.ts";

await runCommand({
  region: "bench",
  runMs: 1000,
  rows: [...SPEED_ROWS, ...MEMORY_ROWS],
  async measure(settings) {
    const speed = selected(SPEED_ROWS, settings);
    const memory = selected(MEMORY_ROWS, settings);
    const tables = [];
    if (speed.length > 0) tables.push(await measureSpeed(speed, settings));
    if (memory.length > 0) tables.push(await measureMemory(memory, settings));
    return tables;
  },
});

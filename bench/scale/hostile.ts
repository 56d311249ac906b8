/** What one signed-in user who takes all that it can does to a hundred others. */
import assert from "node:assert/strict";
import { Child, denoCommand } from "../harness/child.ts";
import type { Settings } from "../harness/settings.ts";
import { table } from "../report/format.ts";
import type * as Bystanders from "../roles/bystanders.ts";
import type * as HostileServer from "../roles/hostile_server.ts";
import type * as HostileUser from "../roles/hostile_user.ts";

const OTHERS = 100;
const HEAP_MB = 512;
const SHORT_RUN_MS = 2_000;

export const HOSTILE_ROWS = [
  { name: "No store", hasStore: false, isLimited: false },
  { name: "SQLite", hasStore: true, isLimited: false },
  { name: "SQLite and `rateLimit`", hasStore: true, isLimited: true },
];

const start = <Role>(role: string, flags?: string[]): Child<Role> =>
  new Child(role, denoCommand(new URL(`../roles/${role}.ts`, import.meta.url), flags));
const whole = (number: number): string => Math.round(number).toLocaleString("en");

export async function measureHostile(
  rows: typeof HOSTILE_ROWS,
  { short, runMs }: Settings,
): Promise<string> {
  const results = [];
  for (const row of rows) results.push(await measureRow(row, short ? SHORT_RUN_MS : runMs));
  return table([
    "Server",
    "Others still connected",
    "Their messages, each once and in order",
    "Newcomers turned away",
    "The hostile user's sessions: opened, cut off, turned away",
    "Calls of `onError`",
    "Peak heap, MB",
    "Peak resident, MB",
    "Live at the end, MB",
  ], results);
}

async function measureRow(row: typeof HOSTILE_ROWS[number], ms: number): Promise<string[]> {
  const heap = [`--v8-flags=--max-old-space-size=${HEAP_MB}`];
  await using server = start<typeof HostileServer>("hostile_server", heap);
  const url = await server.call("listen", row.hasStore, row.isLimited);
  const [others, user] = [
    start<typeof Bystanders>("bystanders"),
    start<typeof HostileUser>("hostile_user"),
  ];
  try {
    await others.call("dial", url, OTHERS);
    await user.call("start", url);
    const { newcomers, turnedAway } = await others.call("work", url, ms);
    const hostile = await user.call("report");
    const seen = await server.call("stopNews");
    const { connected, reconnects, received } = await others.call("settle", seen.lastNews);
    assert.deepEqual({ connected, turnedAway }, { connected: OTHERS, turnedAway: 0 });
    // The limit includes the young generation.
    assert.ok(seen.heapLimit < 1.5 * HEAP_MB * 2 ** 20, "the heap was not capped");
    return [
      row.name,
      `${connected}, with ${reconnects} reconnects`,
      whole(received),
      `${turnedAway} of ${newcomers}`,
      [hostile.opened, hostile.cutOff, hostile.turnedAway].map(whole).join("; "),
      whole(seen.errors),
      ...[seen.heapBytes, seen.residentBytes, seen.liveBytes].map((bytes) => whole(bytes / 1e6)),
    ];
  } finally {
    await Promise.all([others.kill(), user.kill()]);
    await server.call("stop").catch(() => {});
  }
}

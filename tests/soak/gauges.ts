/** What the process holds, and whether that grows. Importing this starts the count of timers. */
import { readdirSync, statSync } from "node:fs";
import { getHeapSpaceStatistics } from "node:v8";
import { MiB } from "../support/pair.ts";

/** How far each may rise after the warm-up. Pools, the allocator and SQLite's log account for it. */
const SLACK = {
  heap: 2 * MiB,
  buffers: 8 * MiB,
  resident: 64 * MiB,
  disk: 16 * MiB,
  timers: 50,
  descriptors: 20,
};
const COUNTS = ["timers", "descriptors"];

const timers = new Set();
for (const [set, clear] of [["setTimeout", "clearTimeout"], ["setInterval", "clearInterval"]]) {
  const [start, stop] = [globalThis[set], globalThis[clear]];
  globalThis[set] = (callback, ms, ...args) => {
    const timer = start(() => {
      if (set === "setTimeout") timers.delete(timer);
      callback(...args);
    }, ms);
    timers.add(timer);
    return timer;
  };
  globalThis[clear] = (timer) => {
    timers.delete(timer);
    stop(timer);
  };
}

/** Descriptors are sockets and files. */
export function countHandles() {
  return { timers: timers.size, descriptors: readdirSync("/dev/fd").length };
}

export function takeSample(folder) {
  // Buffers that one collection finds dead are freed by the start of the next.
  gc();
  gc();
  const { external, rss } = Deno.memoryUsage();
  // Compiled code goes on growing for minutes, as rare paths turn hot.
  const heap = getHeapSpaceStatistics().filter(({ space_name }) => !/code|trusted/.test(space_name))
    .reduce((total, space) => total + space.space_used_size, 0);
  const disk = readdirSync(folder, { recursive: true })
    .reduce((total, name) => total + statSync(`${folder}/${name}`).size, 0);
  return { heap, buffers: external, resident: rss, disk, ...countHandles() };
}

function format(name, value) {
  return COUNTS.includes(name) ? `${value}` : `${(value / MiB).toFixed(1)} MiB`;
}

export function formatSample(sample) {
  return Object.entries(sample).map(([name, value]) => `${name} ${format(name, value)}`).join("  ");
}

/** The first third is warm-up. Compares the medians of the first and last quarters of the rest. */
export function growthIn(samples) {
  const warm = samples.slice(Math.floor(samples.length / 3));
  const length = Math.ceil(warm.length / 4);
  return Object.entries(SLACK).flatMap(([name, slack]) => {
    const [before, after] = [warm.slice(0, length), warm.slice(-length)].map((part) =>
      part.map((sample) => sample[name]).sort((a, b) => a - b)[length >> 1]
    );
    if (after - before <= slack) return [];
    return `${name} grew from ${format(name, before)} to ${format(name, after)}`;
  });
}

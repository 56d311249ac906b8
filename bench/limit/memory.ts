/** How much each side's memory grows under work that must leave it bounded. */
import { DEFAULTS } from "../../limits.ts";
import type { Child } from "../harness/child.ts";
import { Lane } from "../harness/race.ts";
import type { Settings } from "../harness/settings.ts";
import { LOOPBACK } from "../harness/workloads.ts";
import { figure, judge, table } from "../report/format.ts";
import type * as Memory from "../roles/memory.ts";
import { type Payload, sizeOf } from "../roles/messages.ts";

const MiB = 1024 * 1024;
const MEMORY = new URL("../roles/memory.ts", import.meta.url);
/** Room for compiled code and pooled scratch space. */
const CONSTANT_MIB = 2;

interface Row {
  name: string;
  warmUp?(client: Child<typeof Memory>, settings: Settings): Promise<void>;
  /** Resolves to how many messages or calls it took. */
  work(client: Child<typeof Memory>, settings: Settings): Promise<number>;
  atMostMiB: number;
}

function stalledReader(name: string, payload: Payload): Row {
  const runaway = Math.ceil(16 * DEFAULTS.windowBytes / sizeOf(payload));
  return {
    name: `Memory, reader that reads nothing, ${name}`,
    work: (client) => client.call("sendUntilStalled", payload, runaway),
    atMostMiB: DEFAULTS.windowBytes / MiB + CONSTANT_MIB,
  };
}

export const MEMORY_ROWS: Row[] = [
  stalledReader("64 B", 64),
  stalledReader("small object", "object"),
  stalledReader("64 KiB", 64 * 1024),
  {
    name: "Memory, finished calls and streams",
    warmUp: (client, { short }) => client.call("callAndStream", short ? 1000 : 50_000),
    async work(client, { short }) {
      const total = short ? 5000 : 1_000_000;
      await client.call("callAndStream", total);
      return total;
    },
    atMostMiB: CONSTANT_MIB,
  },
];

export async function measureMemory(rows: Row[], settings: Settings): Promise<string> {
  const lines = [];
  for (const { name, warmUp, work, atMostMiB } of rows) {
    console.error(`${name} …`);
    await using lane = new Lane(name, settings);
    const server = lane.spawn<typeof Memory>("server", MEMORY);
    const client = lane.spawn<typeof Memory>("client", MEMORY);
    const weigh = () => Promise.all([client.call("liveBytes"), server.call("liveBytes")]);
    await client.call("dial", await server.call("listen", LOOPBACK));
    await warmUp?.(client, settings);
    const before = await weigh();
    const count = await work(client, settings);
    const growth = (await weigh()).map((after, side) => (after - before[side]) / MiB);
    judge("MiB", Math.max(...growth), { atMost: atMostMiB });
    lines.push([
      name,
      figure(count),
      ...growth.map((mebibytes) => mebibytes.toFixed(2)),
    ]);
  }
  return table(["Work", "Count", "Client grew, MiB", "Server grew, MiB"], lines);
}

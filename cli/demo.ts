/** `holdfast demo`: numbered messages cross a real socket that keeps being cut. */
import { connect, serve } from "../mod.ts";
import type { Command } from "./arguments.ts";
import { startRelay } from "./cutting_relay.ts";
import { formatCount, plural } from "./format.ts";
import { Tally } from "./tally.ts";
import { liveStatus, print } from "./terminal.ts";

const MESSAGES = 1_000_000;
const BYTES_BETWEEN_CUTS = 1_000_000;
const BAR_WIDTH = 24;

interface Demo {
  toServer: { number: number; text: string };
}

export async function demoCommand(_command: Command, signal: AbortSignal): Promise<void> {
  const tally = new Tally();
  let damaged = 0;
  await using server = await serve<Demo>("tcp://127.0.0.1:0", {
    signal,
    async onSession(session) {
      for await (const { number, text } of session) {
        tally.record(number);
        if (text !== textOf(number)) damaged++;
      }
    },
    // The client reports the same loss.
    onError() {},
  });
  using relay = await startRelay(server.url, BYTES_BETWEEN_CUTS);
  print(`Sending ${plural(MESSAGES, "message")} over a TCP link that is cut about every megabyte.`);

  const start = performance.now();
  const session = await connect<Demo>(relay.url, { signal });
  {
    using _status = liveStatus(() => {
      const bar = "█".repeat(tally.received / MESSAGES * BAR_WIDTH).padEnd(BAR_WIDTH, "░");
      return `${bar} ${formatCount(tally.received)} received, ${plural(relay.cuts, "cut")}`;
    });
    for (let number = 0; number < MESSAGES; number++) {
      await session.send({ number, text: textOf(number) });
    }
    await session.close();
  }
  const seconds = (performance.now() - start) / 1000;

  const { repeated, reordered, received } = tally;
  const faults = { lost: tally.lost(MESSAGES), repeated, reordered, damaged };
  const counts = { received, ...faults, cuts: relay.cuts, reconnects: session.stats.reconnects };
  print("");
  for (const [name, count] of Object.entries(counts)) {
    print(`  ${name.padEnd(11)}${formatCount(count).padStart(10)}`);
  }
  print("");
  if (Object.values(faults).some((count) => count !== 0)) {
    throw new Error("what arrived is not what was sent");
  }
  print(`Every message arrived once and in order, in ${seconds.toFixed(1)} s.`);
}

function textOf(number: number): string {
  return `this is message ${number}`;
}

/** `deno task bench:peers`: Holdfast against other messaging libraries. */
import { race } from "../harness/race.ts";
import { runCommand, type Section, selected, type Settings } from "../harness/settings.ts";
import { barChart } from "../report/chart.ts";
import { table } from "../report/format.ts";
import { README, writeRegion } from "../report/region.ts";
import { CLUSTER_SECTION } from "./cluster.ts";
import {
  BUN_PUBLISH,
  GRPC,
  JETSTREAM_ON_FILE,
  NATS,
  type Peer,
  PEERS,
  programVersion,
  RAW,
  RAW_ROOM,
  RIVER,
  SOCKET_IO,
  SOCKET_IO_IN_ARRAYS,
  SOCKET_IO_ON_NODE,
  WEBSOCKET,
} from "./contenders.ts";
import { FEEDS_SECTION } from "./feeds.ts";
import { headline, panel, type Result, resultTable } from "./results.ts";
import { BROADCAST_ROWS, DURABLE_ROWS, HTTP_ROWS, type Row, ROWS } from "./rows.ts";
import { VALKEY_SECTION } from "./valkey.ts";

const CHART = new URL("../../docs/peers.svg", import.meta.url);

function versions(peer: Peer): string {
  if (!peer.program) return peer.version;
  return `${peer.version}, ${peer.program} ${programVersion(peer.program) ?? "is missing"}`;
}

async function overview(results: Result[], settings: Settings): Promise<string[]> {
  const lines = PEERS.map((peer) => [peer.name, versions(peer), peer.onCut]);
  const libraries = table(["Library", "Version", "Messages under way at a cut"], lines);
  // Drawn in every run, so that a short one proves the chart too.
  const chart = barChart(results.map(panel));
  if (!settings.write) return [libraries];
  await Deno.writeTextFile(CHART, chart);
  return ["![A bar chart of the tables below](peers.svg)", libraries];
}

function brokerVersion(): string[] {
  return [`JetStream is ${versions(JETSTREAM_ON_FILE)}.`];
}

type Preface = (results: Result[], settings: Settings) => string[] | Promise<string[]>;

/** A section of races. The README gets Holdfast's ratios to `rivals`. */
function races(region: string, rows: Row[], rivals: Peer[][], preface?: Preface): Section {
  return {
    region,
    runMs: 700,
    rows,
    async measure(settings) {
      const results: Result[] = [];
      for (const row of selected(rows, settings)) {
        const present = row.peers.filter(({ program }) => !program || programVersion(program));
        const runs = await race(row.name, present.map(row.entrant), settings);
        results.push({ row, samples: new Map(present.map((peer, place) => [peer, runs[place]])) });
      }
      const blocks = [...await preface?.(results, settings) ?? [], ...results.map(resultTable)];
      if (!results.some(({ row }) => row.headline)) return blocks;
      const ratios = headline(results, rivals);
      if (settings.write) await writeRegion(`headline ${region}`, ratios, README);
      else blocks.push(ratios);
      return blocks;
    },
  };
}

await runCommand(
  races("peers", ROWS, [[NATS], [WEBSOCKET], [SOCKET_IO, SOCKET_IO_IN_ARRAYS], [RIVER], [GRPC], [
    RAW,
  ]], overview),
  races("http", HTTP_ROWS, []),
  races("durable", DURABLE_ROWS, [[JETSTREAM_ON_FILE]], brokerVersion),
  races("broadcast", BROADCAST_ROWS, [[SOCKET_IO], [SOCKET_IO_ON_NODE], [RAW_ROOM], [BUN_PUBLISH]]),
  FEEDS_SECTION,
  VALKEY_SECTION,
  CLUSTER_SECTION,
);

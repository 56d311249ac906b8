/** `deno task bench:peers`: Holdfast against other messaging libraries. */
import { race, type Sample } from "../harness/race.ts";
import { runCommand, selected } from "../harness/settings.ts";
import { summarize, summarizeRatios } from "../harness/statistics.ts";
import { barChart, type Panel } from "../report/chart.ts";
import { ratio, table, verdict, withSpread } from "../report/format.ts";
import { type Peer, PEERS, programVersion } from "./contenders.ts";
import { type Row, ROWS } from "./rows.ts";

const CHART = new URL("../../docs/peers.svg", import.meta.url);

type Results = Map<Peer, Sample[]>;

function column(samples: Sample[], [quantity]: Row["metric"]): number[] {
  return samples.map((sample) => sample[quantity]);
}

function versions(peer: Peer): string {
  if (!peer.program) return peer.version;
  return `${peer.version}, ${peer.program} ${programVersion(peer.program) ?? "is missing"}`;
}

function resultTable(row: Row, results: Results): string {
  const quantities = row.aside ? [row.metric, row.aside] : [row.metric];
  const ours = column(results.get(row.peers[0])!, row.metric);
  const lines = row.peers.map((peer, place) => {
    const samples = results.get(peer);
    if (!samples) return [peer.name, ...quantities.map(() => "missing"), "", ""];
    const figures = quantities.map((quantity) => withSpread(summarize(column(samples, quantity))));
    if (place === 0) return [peer.name, ...figures, "", ""];
    const theirs = column(samples, row.metric);
    const lead = row.better === "higher"
      ? summarizeRatios(ours, theirs)
      : summarizeRatios(theirs, ours);
    const atLeast = row.lead?.(peer);
    return [
      peer.name,
      ...figures,
      withSpread(lead, ratio) + (lead.median < 1 ? ", **behind**" : ""),
      atLeast ? verdict(lead.median, { atLeast }) : "",
    ];
  });
  const head = ["Library", ...quantities.map(([, unit]) => unit), "Holdfast's lead", "Target"];
  return `### ${row.name}\n\n${table(head, lines)}`;
}

function panel(row: Row, results: Results): Panel {
  const bars = [...results].map(([peer, samples]) => ({
    name: peer.name,
    highlight: peer === row.peers[0],
    ...summarize(column(samples, row.metric)),
  }));
  return { title: row.name, unit: row.metric[1], better: row.better, bars };
}

await runCommand({
  region: "peers",
  runMs: 700,
  rows: ROWS,
  async measure(settings) {
    const libraries = PEERS.map((peer) => [peer.name, versions(peer), peer.onCut]);
    const blocks = [table(["Library", "Version", "Messages under way at a cut"], libraries)];
    const panels = [];
    for (const row of selected(ROWS, settings)) {
      const present = row.peers.filter(({ program }) => !program || programVersion(program));
      const samples = await race(row.name, present.map(row.entrant), settings);
      const results = new Map(present.map((peer, place) => [peer, samples[place]]));
      blocks.push(resultTable(row, results));
      panels.push(panel(row, results));
    }
    // Drawn in every run, so that a short one proves the chart too.
    const chart = barChart(panels);
    if (!settings.write) return blocks;
    await Deno.writeTextFile(CHART, chart);
    return ["![A bar chart of the tables below](peers.svg)", ...blocks];
  },
});

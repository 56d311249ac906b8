/** The results of a race, as a table, a chart's panel, and ratios for the README. */
import type { Sample } from "../harness/race.ts";
import { summarize, summarizeRatios, type Summary } from "../harness/statistics.ts";
import type { Panel } from "../report/chart.ts";
import { judge, ratio, table, withSpread } from "../report/format.ts";
import type { Peer } from "./contenders.ts";
import type { Row } from "./rows.ts";

export interface Result {
  row: Row;
  /** A peer whose program is missing has none. */
  samples: Map<Peer, Sample[]>;
}

function column(samples: Sample[], [quantity]: Row["metric"]): number[] {
  return samples.map((sample) => sample[quantity]);
}

/** How many times better Holdfast did than this peer. */
function leadOver(peer: Peer, { row, samples }: Result): Summary {
  const [ours, theirs] = [row.peers[0], peer].map((one) => column(samples.get(one)!, row.metric));
  return row.better === "higher" ? summarizeRatios(ours, theirs) : summarizeRatios(theirs, ours);
}

export function resultTable(result: Result): string {
  const { row } = result;
  const quantities = row.aside ? [row.metric, row.aside] : [row.metric];
  const lines = row.peers.map((peer, place) => {
    const samples = result.samples.get(peer);
    if (!samples) return [peer.name, ...quantities.map(() => "missing"), ""];
    const figures = quantities.map((quantity) => withSpread(summarize(column(samples, quantity))));
    if (place === 0) return [peer.name, ...figures, ""];
    const lead = leadOver(peer, result);
    const atLeast = row.lead?.(peer);
    if (atLeast) judge(`${row.name}, lead over ${peer.name}`, lead.median, { atLeast });
    return [
      peer.name,
      ...figures,
      withSpread(lead, ratio) + (lead.median < 1 ? ", **behind**" : ""),
    ];
  });
  const head = ["Library", ...quantities.map(([, unit]) => unit), "Holdfast's lead"];
  return `### ${row.name}\n\n${table(head, lines)}`;
}

export function panel({ row, samples }: Result): Panel {
  const bars = [...samples].map(([peer, runs]) => ({
    name: peer.name,
    highlight: peer === row.peers[0],
    ...summarize(column(runs, row.metric)),
  }));
  return { title: row.name, unit: row.metric[1], better: row.better, bars };
}

/** A rival's column takes the first of its set-ups that was in the race. */
export function headline(results: Result[], rivals: Peer[][]): string {
  const lines = results.filter(({ row }) => row.headline).map((result) => [
    result.row.name,
    ...rivals.map((setups) => {
      const peer = setups.find((setup) => result.samples.has(setup));
      return peer ? `${ratio(leadOver(peer, result).median)}×` : "–";
    }),
  ]);
  return table(["Holdfast's lead over", ...rivals.map(([peer]) => peer.name)], lines);
}

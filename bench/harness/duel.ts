/** Races of Holdfast against one baseline, with a target for the ratio. */
import { judge, ratio, table, type Target, withSpread } from "../report/format.ts";
import { type Entrant, race } from "./race.ts";
import type { Settings } from "./settings.ts";
import { summarize, summarizeRatios } from "./statistics.ts";

export interface Duel {
  name: string;
  /** The quantity that is compared, and its unit. */
  metric: [string, string];
  holdfast: Entrant;
  baseline: Entrant;
  /** For Holdfast's figure divided by the baseline's. */
  target?: Target;
}

export async function measureDuels(rows: Duel[], settings: Settings): Promise<string> {
  const lines = [];
  for (const { name, metric: [metric, unit], holdfast, baseline, target } of rows) {
    const [ours, theirs] = (await race(name, [holdfast, baseline], settings))
      .map((samples) => samples.map((sample) => sample[metric]));
    const share = summarizeRatios(ours, theirs);
    if (target) judge("Ratio", share.median, target);
    lines.push([
      name,
      unit,
      withSpread(summarize(ours)),
      `${baseline.name}: ${withSpread(summarize(theirs))}`,
      withSpread(share, ratio),
    ]);
  }
  return table(["Work", "Unit", "Holdfast", "Baseline", "Ratio"], lines);
}

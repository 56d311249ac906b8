import { MAX_BROADCAST_RUNS } from "../../server_limits.ts";
import type { Gap } from "./dropper.ts";

/**
 * Which of a lane's latest messages are broadcasts. Those are for whoever is there, so they are no
 * loss when a member leaves. Any that it has forgotten count as the session's own messages.
 */
export class Broadcasts {
  /** The first of each run, and the last plus one. */
  readonly runs: Gap[];

  constructor(runs: Gap[] = []) {
    this.runs = runs;
  }

  add(position: number): void {
    const { runs } = this;
    const last = runs[runs.length - 1];
    if (last?.[1] === position) last[1]++;
    else if (runs.push([position, position + 1]) > MAX_BROADCAST_RUNS) runs.shift();
  }

  has(position: number): boolean {
    return this.runs.some(([first, end]) => first <= position && position < end);
  }

  /** The runs that the peer has not acknowledged whole. */
  after(acknowledged: number): Gap[] {
    return this.runs.filter(([, end]) => end > acknowledged);
  }

  /** How many are neither acknowledged nor dropped. */
  undelivered(acknowledged: number, dropped: Gap[]): number {
    const between = ([from, to]: Gap): number =>
      this.runs.reduce(
        (sum, [first, end]) => sum + Math.max(0, Math.min(end, to) - Math.max(first, from)),
        0,
      );
    return dropped.reduce((left, gap) => left - between(gap), between([acknowledged, Infinity]));
  }
}

/// <reference lib="dom" />
/** Puts things on the page. Text only ever goes in as `textContent`, so it stays text. */
import { formatCount } from "../format.ts";

const LOG_LINES = 6;
/** The plot's `viewBox`. */
const WIDTH = 1000;
const HEIGHT = 200;
export const PLOT_MS = 20_000;

const STATES = {
  connecting: "Connecting",
  connected: "Connected",
  reconnecting: "Reconnecting",
  closed: "Not connected",
  lost: "Session lost",
};

export interface Sample {
  at: number;
  perSecond: number;
}

export function element<Kind extends HTMLElement>(id: string): Kind {
  return document.getElementById(id) as Kind;
}

export function showCounts(counts: Record<string, number>): void {
  for (const [id, count] of Object.entries(counts)) {
    element(id).textContent = formatCount(count);
    element(id).classList.toggle("found", count > 0);
  }
}

export function showState(state: keyof typeof STATES): void {
  Object.assign(element("state"), { textContent: STATES[state], className: state });
  document.body.dataset.state = state;
  // A button that is really disabled loses the keyboard's focus.
  element("cut").ariaDisabled = String(state !== "connected");
}

/** Says why there is no session, and offers to connect. */
export function showProblem(problem: string | null): void {
  element("problem").textContent = problem;
  element("retry").hidden = problem === null;
}

/** Lists one of the visitor's messages as waiting, and returns how to say what became of it. */
export function addOwn(text: string): (outcome: "back" | "lost", words: string) => void {
  const item = Object.assign(document.createElement("li"), { className: "waiting" });
  const mark = Object.assign(document.createElement("small"), { textContent: "waiting…" });
  item.append(Object.assign(document.createElement("span"), { textContent: text }), mark);
  element("own").prepend(item);
  return (outcome, words) => {
    item.className = outcome;
    mark.textContent = words;
  };
}

export function log(text: string, className = ""): void {
  const list = element("log");
  list.append(Object.assign(document.createElement("li"), { textContent: text, className }));
  if (list.children.length > LOG_LINES) list.children[0].remove();
}

export function plot(samples: Sample[], drops: number[]): void {
  const latest = samples[samples.length - 1];
  const peak = Math.max(1, ...samples.map(({ perSecond }) => perSecond));
  const step = 2 * 10 ** Math.max(0, Math.floor(Math.log10(peak / 2)));
  const top = Math.ceil(peak * 1.1 / step) * step;
  const x = (at: number) => WIDTH * (1 - (latest.at - at) / PLOT_MS);
  const points = samples.map(({ at, perSecond }) => `${x(at)} ${HEIGHT * (1 - perSecond / top)}`);
  const line = `M${points.join("L")}`;
  const marks = drops.map(x).filter((left) => left >= 0).map((left) => `M${left} 0V${HEIGHT}`);
  element("line").setAttribute("d", line);
  element("area").setAttribute("d", `${line}V${HEIGHT}H${x(samples[0].at)}Z`);
  element("drops").setAttribute("d", marks.join(""));
  showCounts({ top, middle: top / 2, rate: Math.round(latest.perSecond) });
}

/** Draws results as SVG: one panel of bars per race, each on a linear scale from zero. */
import type { Summary } from "../harness/statistics.ts";
import { figure } from "./format.ts";

export interface Bar extends Summary {
  name: string;
  highlight: boolean;
}

export interface Panel {
  title: string;
  unit: string;
  better: "higher" | "lower";
  bars: Bar[];
}

const COLUMNS = 2;
const MARGIN = 20;
const PANEL_WIDTH = 410;
const HEADING_HEIGHT = 44;
const NAME_WIDTH = 118;
const BAR_WIDTH = 225;
const LINE_HEIGHT = 21;

// The chart brings its own background, because a page's theme need not match the system's.
const STYLE = `
svg { --paper: #fff; --ink: #1f2328; --soft: #59636e; --bar: #b6bec8; --accent: #2f81f7 }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #f0f6fc; --soft: #9ea7b3; --bar: #4b5461 }
}
text { font: 13px system-ui, sans-serif; fill: var(--ink) }
rect { fill: var(--bar) }
line { stroke: var(--ink); opacity: 0.6 }
.paper { fill: var(--paper) }
.title { font-size: 15px; font-weight: 600 }
.soft { font-size: 12px; fill: var(--soft) }
.highlight text { font-weight: 700 }
.highlight rect { fill: var(--accent) }
`;

function escape(text: string): string {
  return text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
}

function drawPanel({ title, unit, better, bars }: Panel, left: number, top: number): string {
  const longest = Math.max(...bars.map((bar) => bar.max));
  const length = (value: number) => Math.round(value / longest * BAR_WIDTH * 10) / 10;
  const bestFirst = bars.toSorted((a, b) => (a.median - b.median) * (better === "lower" ? 1 : -1));
  const lines = bestFirst.map(({ name, highlight, median, min, max }, place) =>
    `<g transform="translate(${NAME_WIDTH} ${HEADING_HEIGHT + place * LINE_HEIGHT})"` +
    `${highlight ? ' class="highlight"' : ""}>` +
    `<text x="-8" y="12" text-anchor="end">${escape(name)}</text>` +
    `<rect width="${Math.max(1, length(median))}" height="15"/>` +
    `<line x1="${length(min)}" x2="${length(max)}" y1="7.5" y2="7.5"/>` +
    `<text x="${length(max)}" dx="6" y="12">${figure(median)}</text></g>`
  );
  return [
    `<g transform="translate(${left} ${top})">`,
    `<text class="title" y="14">${escape(title)}</text>`,
    `<text class="soft" y="32">${escape(unit)}; ${better} is better</text>`,
    ...lines,
    "</g>",
  ].join("\n");
}

export function barChart(panels: Panel[]): string {
  const drawn = [];
  let top = MARGIN;
  for (let first = 0; first < panels.length; first += COLUMNS) {
    const band = panels.slice(first, first + COLUMNS);
    drawn.push(...band.map((panel, i) => drawPanel(panel, MARGIN + i * PANEL_WIDTH, top)));
    top += HEADING_HEIGHT + Math.max(...band.map(({ bars }) => bars.length)) * LINE_HEIGHT + MARGIN;
  }
  const width = 2 * MARGIN + COLUMNS * PANEL_WIDTH;
  const height = top + MARGIN;
  return [
    "<!-- deno-fmt-ignore-file -->",
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" ` +
    `viewBox="0 0 ${width} ${height}" role="img">`,
    "<title>Holdfast and other messaging libraries on loopback</title>",
    `<style>${STYLE}</style>`,
    `<rect class="paper" width="${width}" height="${height}" rx="8"/>`,
    ...drawn,
    `<text class="soft" x="${MARGIN}" y="${top + 4}">` +
    "A bar is the median run. Its line spans the lowest to the highest.</text>",
    "</svg>\n",
  ].join("\n");
}

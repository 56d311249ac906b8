/** Figures and tables as the docs show them. */
import type { Summary } from "../harness/statistics.ts";

const THREE_DIGITS = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });

export function figure(value: number): string {
  if (value >= 999_500) return `${THREE_DIGITS.format(value / 1e6)}M`;
  if (value >= 9_995) return `${THREE_DIGITS.format(value / 1e3)}k`;
  return THREE_DIGITS.format(value);
}

/** The median, then the lowest and highest run. */
export function withSpread({ median, min, max }: Summary, format = figure): string {
  return min === max ? format(median) : `${format(median)} (${format(min)}–${format(max)})`;
}

export function ratio(value: number): string {
  return value.toFixed(value < 10 ? 2 : 1);
}

export type Target = { atLeast: number } | { atMost: number };

export function verdict(value: number, target: Target): string {
  const [bound, met] = "atLeast" in target
    ? [`≥ ${figure(target.atLeast)}`, value >= target.atLeast]
    : [`≤ ${figure(target.atMost)}`, value <= target.atMost];
  return `${bound}: ${met ? "met" : "missed"}`;
}

/** Says how a figure stands to its target. That is for whoever runs a benchmark, and not for the docs. */
export function judge(name: string, value: number, target: Target): void {
  console.error(`  ${name}: ${figure(value)}, target ${verdict(value, target)}`);
}

/** A Markdown table, padded as `deno fmt` pads it, so that it also reads well in a terminal. */
export function table(head: string[], rows: string[][]): string {
  const widths = head.map((title, i) =>
    Math.max(title.length, ...rows.map((row) => row[i].length))
  );
  const line = (cells: string[]) => `| ${cells.map((c, i) => c.padEnd(widths[i])).join(" | ")} |`;
  return [head, widths.map((width) => "-".repeat(width)), ...rows].map(line).join("\n");
}

export interface Summary {
  median: number;
  min: number;
  max: number;
}

/** Interpolates between the two nearest values. */
export function quantile(values: ArrayLike<number>, q: number): number {
  if (values.length === 0) throw new RangeError("nothing was measured");
  const sorted = Float64Array.from(values).sort();
  const rank = q * (sorted.length - 1);
  const below = sorted[Math.floor(rank)];
  return below + (sorted[Math.ceil(rank)] - below) * (rank % 1);
}

export function summarize(values: number[]): Summary {
  return { median: quantile(values, 0.5), min: Math.min(...values), max: Math.max(...values) };
}

/** Divides each run by its neighbour in time, which saw much the same load on the machine. */
export function summarizeRatios(numerators: number[], denominators: number[]): Summary {
  return summarize(numerators.map((value, run) => value / denominators[run]));
}

/** Turns milliseconds into percentiles in microseconds. */
export function percentiles(milliseconds: number[]): { p50: number; p99: number } {
  return { p50: quantile(milliseconds, 0.5) * 1000, p99: quantile(milliseconds, 0.99) * 1000 };
}

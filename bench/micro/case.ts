/** One entrant of a micro-benchmark. Those with the same table and row are compared. */
export interface Case {
  table: string;
  row: string;
  variant: string;
  /** How many operations one call of `run` does. */
  operations: number;
  /** Set if the case needs a socket, and the process may not open one. */
  ignore?: boolean;
  run(): void | Promise<void>;
}

const kept: unknown[] = [undefined];

/** Stops the compiler from removing the work that made a value. */
export function keep(value: unknown): void {
  kept[0] = value;
}

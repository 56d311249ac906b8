/** Time, as the session layer sees it. Tests supply a virtual one. */
export interface Clock {
  /** Milliseconds since some fixed moment. It never goes back. */
  now(): number;
  /** Milliseconds since 1970, for what has to make sense to another process. */
  date(): number;
  /** Calls back once. With `Infinity` it never does. */
  after(ms: number, callback: () => void): Timer;
}

export interface Timer {
  cancel(): void;
}

/** A time that `now` gave, in whole milliseconds since 1970. */
export function dateOf(clock: Clock, time: number | undefined): number | undefined {
  return time === undefined ? undefined : Math.round(clock.date() - clock.now() + time);
}

/** Fills the bytes from a source that a peer cannot predict. */
export type Random = (bytes: Uint8Array<ArrayBuffer>) => Uint8Array;

/**
 * A database that restarts may have lost its latest writes, and then numbers new messages as it did
 * those. So a cursor has a stamp beside its number, and each run of the database starts a new stamp.
 */
import type { Cursor } from "./types.ts";

/** When, and in which run of its database, a log is written. */
export interface Moment {
  /** In milliseconds since 1970. */
  readonly date: number;
  /** Random text of a fixed length, which starts each stamp of this run. */
  readonly origin: string;
  /** One that no earlier write to this log has had. */
  newStamp(): string;
}

/** Each stamp of a log, with the first message that has it. */
export type Stamps = [sequence: number, stamp: string][];

/** Call it before the message of this number is added. */
export function stampFrom(stamps: Stamps, sequence: number, moment: Moment): void {
  if (!stamps.at(-1)![1].startsWith(moment.origin)) stamps.push([sequence, moment.newStamp()]);
}

export function cursorAt({ stamps }: { stamps: Stamps }, sequence: number): Cursor {
  let at = stamps.length - 1;
  while (stamps[at][0] > sequence) at--;
  return { sequence, stamp: stamps[at][1] };
}

/** Whether a log that keeps the messages after `base`, up to `last`, can be read on from a cursor. */
export function continues(
  log: { stamps: Stamps; base: number },
  last: number,
  at: Cursor,
): boolean {
  const isKept = at.sequence >= log.base && at.sequence <= last;
  return isKept && cursorAt(log, at.sequence).stamp === at.stamp;
}

/** The stamp at the base stays, to vouch for a cursor that is there. */
export function trimStamps({ stamps, base }: { stamps: Stamps; base: number }): void {
  while (stamps.length > 1 && stamps[1][0] <= base) stamps.shift();
}

/** A cursor as applications hold it. */
import { FeedError } from "../../errors.ts";
import type { Cursor, FeedStart } from "../../store/logs/types.ts";

const FORM = /^([0-9a-z]{1,32})\.([1-9][0-9]{0,14})$/;
const BEFORE = "before ";
const BEFORE_FORM = /^before [0-9a-z]{0,32}$/;
const SHOWN_LENGTH = 60;

/** Where a reader starts. Before any message, it has the era that the feed must still be in. */
export type Position = { start: FeedStart; era?: string };

export function cursorText(stamp: string, sequence: number): string {
  return `${stamp}.${sequence}`;
}

export function textOf({ stamp, sequence }: Cursor): string {
  return cursorText(stamp, sequence);
}

export function parseCursor(text: unknown): Cursor {
  if (typeof text !== "string") {
    throw new FeedError("bad-cursor", `a cursor must be text, not of type ${typeof text}`);
  }
  const parts = FORM.exec(text);
  if (parts) return { stamp: parts[1], sequence: Number(parts[2]) };
  const shown = JSON.stringify(
    text.slice(0, SHOWN_LENGTH) + (text.length > SHOWN_LENGTH ? "…" : ""),
  );
  throw new FeedError("bad-cursor", `${shown} is not a cursor that a feed gave`);
}

/** Where a reader stands: after a message, or before any message of a feed of this era. */
export function positionText(after: Cursor | undefined, era: string): string {
  return after?.sequence ? textOf(after) : BEFORE + era;
}

export function parsePosition(text: unknown): Position {
  const isBefore = typeof text === "string" && BEFORE_FORM.test(text);
  return isBefore
    ? { start: "first", era: text.slice(BEFORE.length) }
    : { start: parseCursor(text) };
}

/** The message that a position is right after. A snapshot of an empty feed is after none. */
export function lastCursorOf(text: unknown): Cursor | null {
  const { start } = parsePosition(text);
  return typeof start === "object" ? start : null;
}

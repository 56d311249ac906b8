/** A cursor as applications hold it. */
import { FeedError } from "../../errors.ts";
import type { Cursor } from "../../store/logs/types.ts";

const FORM = /^([0-9a-z]{1,32})\.([1-9][0-9]{0,14})$/;
const SHOWN_LENGTH = 60;

export function cursorText(stamp: string, sequence: number): string {
  return `${stamp}.${sequence}`;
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

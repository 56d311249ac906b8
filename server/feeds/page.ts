import { decode } from "../../codec/decode.ts";
import { Encoded } from "../../codec/encode.ts";
import type { Run } from "../../codec/encoded_run.ts";
import type { Cursor, FeedPage } from "../../store/logs/types.ts";
import type { FeedItem } from "../../endpoint/api/feed_types.ts";
import { cursorText } from "./cursor.ts";

/** CBOR for a map of two whose first key is "cursor", up to the length of that key's text. */
const BEFORE_CURSOR = new TextEncoder().encode("?\x66cursor\x78").fill(0xa2, 0, 1);
const BEFORE_VALUE = new TextEncoder().encode("\x65value");

/**
 * Messages in a row, each encoded as the `{ cursor, value }` that a reader gets. A stream sends these
 * bytes as they are, so a message is never decoded on its way, however many follow it.
 */
export class Page implements Run {
  readonly after: Cursor;
  readonly last: Cursor;
  readonly ends: number[] = [];
  readonly length: number;
  readonly largest: number = 0;
  readonly #bytes: Uint8Array;
  readonly #stamps: string[];

  constructor(after: Cursor, messages: FeedPage["messages"]) {
    const stamps = this.#stamps = messages.map(({ stamp }) => stamp);
    this.after = after;
    this.last = { sequence: after.sequence + stamps.length, stamp: stamps.at(-1)! };
    const around = BEFORE_CURSOR.length + 2 + String(this.last.sequence).length +
      BEFORE_VALUE.length;
    const most = messages.reduce(
      (sum, { stamp, bytes }) => sum + around + stamp.length + bytes.length,
      0,
    );
    const out = this.#bytes = new Uint8Array(most);
    let at = 0;
    for (const { stamp, bytes } of messages) {
      const start = at;
      const cursor = cursorText(stamp, after.sequence + this.ends.length + 1);
      for (let index = 0; index < BEFORE_CURSOR.length; index++) out[at++] = BEFORE_CURSOR[index];
      out[at++] = cursor.length;
      for (let index = 0; index < cursor.length; index++) out[at++] = cursor.charCodeAt(index);
      for (let index = 0; index < BEFORE_VALUE.length; index++) out[at++] = BEFORE_VALUE[index];
      out.set(bytes, at);
      this.ends.push(at += bytes.length);
      this.largest = Math.max(this.largest, at - start);
    }
    this.length = at;
  }

  view(): Uint8Array {
    return this.#bytes;
  }

  /** Whether it has the message that follows this cursor. */
  continues({ sequence, stamp }: Cursor): boolean {
    const index = sequence - this.after.sequence;
    return index >= 0 && index < this.ends.length && stamp === this.before(index).stamp;
  }

  before(index: number): Cursor {
    if (index === 0) return this.after;
    return { sequence: this.after.sequence + index, stamp: this.#stamps[index - 1] };
  }

  /** A copy, since what is decoded may be a view, which its reader may change. */
  item(index: number): FeedItem {
    return decode(this.encoded(index).bytes.slice()) as FeedItem;
  }

  encoded(index: number): Encoded {
    return new Encoded(this.#bytes.subarray(this.ends[index - 1] ?? 0, this.ends[index]));
  }
}

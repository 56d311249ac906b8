import { FeedError } from "../../errors.ts";
import {
  ALL_FEED_CACHES_BYTES,
  FEED_CACHE_BYTES,
  FEED_CACHE_PAGES,
  FEED_NEWS_MS,
  LOG_PAGE_BYTES,
} from "../../server_limits.ts";
import type { Cursor, FeedPage, FeedStart } from "../../store/logs/types.ts";
import type { Close } from "../../endpoint/channels/inbox.ts";
import { Changes } from "./changes.ts";
import { type Position, positionText, textOf } from "./cursor.ts";
import { decodeFeedEnding } from "./ending.ts";
import type { Feeds } from "./feeds.ts";
import { Page } from "./page.ts";
import type { FeedReader } from "./reader.ts";

/** Starts the key of a place whose readers have just begun. */
const NEW = "new ";

/** The readers that wait for the same page. */
interface Place {
  key: string | symbol;
  start: FeedStart;
  /** For readers that wait for the feed to be made, the era in which they began to wait. */
  era: string | undefined;
  readers: Set<FeedReader>;
  isReading: boolean;
  isCaughtUp: boolean;
}

/** A feed as one read found it. */
interface Seen {
  /** The cursor of its last message. */
  key: string;
  id: string;
  era: string;
  expiresAt: number;
  /** Whether something was written after `expiresAt`. */
  wasWritten?: true;
}

/** Reads one feed for all of its readers on this server. Those at the same place share one read. */
export class Tail {
  readonly #name: string;
  readonly #feeds: Feeds;
  readonly #changes: Changes;
  readonly #readers = new Map<FeedReader, Place | undefined>();
  readonly #places = new Map<Place["key"], Place>();
  /** The latest pages, for readers that are a little behind. */
  readonly #cache: Page[] = [];
  #cachedBytes = 0;
  /** The key of the feed's end, as of this many changes. */
  #end: { key: string; changes: number } | undefined;
  /** The feed as it was last seen, unless it may have been written to before it expired. */
  #seen: Seen | undefined;
  /** The same, for the feed that had this name before. */
  #former: Seen | undefined;

  constructor(name: string, feeds: Feeds) {
    this.#name = name;
    this.#feeds = feeds;
    this.#changes = new Changes(feeds.logs, name, feeds.clock, () => {
      for (const place of this.#places.values()) if (!place.isReading) this.#queue(place);
    }, () => {
      if (this.#seen && feeds.clock.now() >= this.#seen.expiresAt) this.#seen.wasWritten = true;
      else this.#seen = undefined;
    });
  }

  /** Gets a new reader its first page. */
  add(reader: FeedReader, { start, era }: Position): void {
    const key = `${NEW}${typeof start === "object" ? textOf(start) : start} ${era}`;
    this.#wait(reader, key, start, era);
  }

  /** Gets a reader its next page. */
  next(reader: FeedReader, after: Cursor): void {
    const key = textOf(after);
    const isKnown = this.#places.has(key) || key === this.#end?.key;
    const page = isKnown ? undefined : this.#cache.findLast((page) => page.continues(after));
    if (page) reader.give(page, after.sequence - page.after.sequence);
    else this.#wait(reader, key, after);
  }

  delete(reader: FeedReader): void {
    const place = this.#readers.get(reader);
    place?.readers.delete(reader);
    if (place?.readers.size === 0) this.#places.delete(place.key);
    if (!this.#readers.delete(reader) || this.#readers.size > 0) return;
    this.#changes.stop();
    this.#feeds.cachedBytes -= this.#cachedBytes;
    this.#feeds.tails.delete(this.#name);
  }

  closeAll(error: unknown): void {
    for (const reader of this.#readers.keys()) reader.close({ error });
  }

  #wait(reader: FeedReader, key: Place["key"], start: FeedStart, era?: string): void {
    let place = this.#places.get(key);
    if (!place) {
      const isCaughtUp = this.#end?.key === key && this.#end.changes === this.#changes.count;
      place = { key, start, era, readers: new Set(), isReading: false, isCaughtUp };
      this.#places.set(key, place);
      if (!isCaughtUp) this.#queue(place);
    }
    place.readers.add(reader);
    this.#readers.set(reader, place);
    if (place.isCaughtUp) reader.caughtUp();
  }

  #queue(place: Place): void {
    place.isReading = true;
    this.#feeds.reads.add(() => this.#read(place));
  }

  async #read(place: Place): Promise<void> {
    if (this.#places.get(place.key) !== place) return;
    // A new reader must see all that was written before it began, so none joins from here on.
    if (String(place.key).startsWith(NEW)) {
      this.#places.delete(place.key);
      this.#places.set(place.key = Symbol(), place);
    }
    const changes = this.#changes.count;
    const startedAt = this.#feeds.clock.now();
    const found = await this.#feeds.logs.read(this.#name, place.start, LOG_PAGE_BYTES)
      .catch((error) => ({ error }));
    place.isReading = false;
    if (this.#places.get(place.key) !== place) return;
    if ("error" in found) return this.#settle(place, (reader) => reader.close(found));
    const { head, after, messages, era } = found;
    if (this.#hasOnlyExpired(place, found, startedAt)) {
      const position = positionText(undefined, era);
      return this.#settle(place, (reader) => {
        reader.standsAt(position);
        this.#wait(reader, position, "first", era);
      });
    }
    const close = this.#closeOf(place, found);
    if (close instanceof FeedError) return this.#settle(place, (reader) => reader.missed(close));
    if (close) return this.#settle(place, (reader) => reader.close(close));
    if (head) this.#changes.expiresIn(head.expiresInMs);
    const key = head ? textOf(head.last) : positionText(undefined, era);
    if (head && !head.ending && changes === this.#changes.count) {
      if (this.#seen?.id !== head.id) this.#former = this.#seen;
      // A store counts whole milliseconds, so this errs on the early side.
      this.#seen = { key, id: head.id, era, expiresAt: startedAt + head.expiresInMs - 2 };
    }
    const position = positionText(after, era);
    if (!head || typeof place.key === "symbol") {
      for (const reader of place.readers) reader.standsAt(position);
    }
    this.#end = head?.ending ? undefined : { key, changes };
    if (messages.length > 0) {
      const page = new Page(after!, messages);
      if (typeof place.key === "string") this.#keep(page);
      return this.#settle(place, (reader) => reader.give(page, 0));
    }
    this.#settle(place, (reader) => {
      reader.caughtUp();
      this.#wait(reader, key, after ?? "first", head ? undefined : era);
    });
  }

  #settle(place: Place, tell: (reader: FeedReader) => void): void {
    this.#places.delete(place.key);
    for (const reader of place.readers) {
      this.#readers.set(reader, undefined);
      tell(reader);
    }
  }

  /**
   * Whether the feed has expired with nothing written since these readers' last message. No write is
   * heard of in an outage, so news that comes late proves nothing.
   */
  #hasOnlyExpired({ start }: Place, { head, era }: FeedPage, startedAt: number): boolean {
    if (typeof start !== "object") return false;
    const seen = [this.#seen, this.#former].find((seen) => seen?.key === textOf(start));
    if (!seen || head?.id === seen.id) return false;
    const waitedMs = this.#feeds.clock.now() - (seen.wasWritten ? seen.expiresAt : startedAt);
    return waitedMs < FEED_NEWS_MS && (era === "" || era === seen.era);
  }

  #closeOf({ start, era }: Place, found: FeedPage): Close | FeedError | undefined {
    const { head, after, messages } = found;
    const gap = (why: string) =>
      new FeedError("feed-gap", `cannot read feed "${this.#name}": ${why}`);
    if (era !== undefined && found.era !== "" && found.era !== era) return gap("it was deleted");
    if (!head) return typeof start === "object" ? gap("it has expired or was deleted") : undefined;
    if (after) {
      return head.ending && messages.length === 0 ? decodeFeedEnding(head.ending) : undefined;
    }
    if (era !== undefined) return gap("its first messages were trimmed before they could be read");
    return gap(
      typeof start === "object"
        ? `what follows cursor ${textOf(start)} was trimmed, or that cursor is of another feed`
        : "its first messages were trimmed (use last to start with those that are left)",
    );
  }

  #keep(page: Page): void {
    const feeds = this.#feeds;
    const cache = this.#cache;
    const count = (bytes: number): void => {
      this.#cachedBytes += bytes;
      feeds.cachedBytes += bytes;
    };
    cache.push(page);
    count(page.length);
    const isOver = () =>
      this.#readers.size === 1 || cache.length > FEED_CACHE_PAGES ||
      this.#cachedBytes > FEED_CACHE_BYTES || feeds.cachedBytes > ALL_FEED_CACHES_BYTES;
    while (cache.length > 0 && isOver()) count(-cache.shift()!.length);
  }
}

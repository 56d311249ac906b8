import type { Encoded } from "../../codec/encode.ts";
import type { Run } from "../../codec/encoded_run.ts";
import { count, FeedError } from "../../errors.ts";
import type { Timer } from "../../session/clock.ts";
import type { Cursor, FeedStart } from "../../store/logs/types.ts";
import { onAbort } from "../../endpoint/abort.ts";
import { checkNumber, checkSignal } from "../../endpoint/api/checks.ts";
import { checkOptions } from "../../endpoint/api/option_names.ts";
import type { FeedItem, ReadOptions } from "../../endpoint/api/feed_types.ts";
import { type FollowPosition, positions } from "../../endpoint/calls/follow_position.ts";
import { NEXT_RUN, type RunSource } from "../../endpoint/calls/streams.ts";
import { TimeSlice } from "../../endpoint/calls/time_slice.ts";
import type { Close } from "../../endpoint/channels/inbox.ts";
import { cursorText, parseCursor, parsePosition } from "./cursor.ts";
import type { Feeds } from "./feeds.ts";
import type { Page } from "./page.ts";
import { Tail } from "./tail.ts";

/** One loop over a feed. It holds a page at most, and asks for the next only when that is used up. */
export class FeedReader implements AsyncIterableIterator<FeedItem>, RunSource {
  readonly #name: string;
  readonly #feeds: Feeds;
  readonly #options: ReadOptions;
  readonly #slice: TimeSlice;
  #tail: Tail | undefined;
  #page: Page | undefined;
  #index = 0;
  /** Where its latest page ends. */
  #after: Cursor | undefined;
  /** Present if it reads for a follow. */
  #follow: FollowPosition | undefined;
  /** What the follow was last told since its last item. */
  #told: string | undefined;
  #close: Close | undefined;
  #waiting: PromiseWithResolvers<void> | undefined;
  #idleTimer: Timer | undefined;
  #stopListening: (() => void) | undefined;

  constructor(name: string, feeds: Feeds, options: ReadOptions) {
    checkOptions("read", options, ["after", "last", "idleTimeoutMs", "signal"]);
    this.#name = name;
    this.#feeds = feeds;
    this.#options = { ...options };
    this.#slice = TimeSlice.of(feeds.clock);
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  async next(): Promise<IteratorResult<FeedItem>> {
    // Its first step never waits, or it could miss what is appended or deleted right after.
    if (this.#tail && this.#slice.isUsedUp()) await this.#slice.next();
    while (!this.#page && !this.#close) await this.#more();
    if (!this.#page) return this.#finish();
    return { done: false, value: this.#page.item(this.#advance(1)) };
  }

  async [NEXT_RUN](maxBytes: number, take: (items: Run | Encoded) => boolean): Promise<boolean> {
    while (!this.#page && !this.#close) await this.#more();
    const page = this.#page;
    if (!page) return this.#finish().done;
    const isWhole = this.#index === 0 && page.largest <= maxBytes;
    if (take(isWhole ? page : page.encoded(this.#index))) {
      this.#advance(isWhole ? page.ends.length : 1);
    } else {
      // A page that it held while it waited would be outside every limit.
      this.#after = page.before(this.#index);
      this.#page = undefined;
    }
    return false;
  }

  return(): Promise<IteratorResult<FeedItem>> {
    this.close("done");
    return Promise.resolve({ done: true, value: undefined });
  }

  /** Its next messages are this page's, from an index on. */
  give(page: Page, index: number): void {
    this.#page = page;
    this.#index = index;
    this.#after = page.last;
    this.#told = undefined;
    this.#wake();
  }

  /** What it gets next comes right after this position. */
  standsAt(position: string): void {
    const follow = this.#follow;
    if (!follow || position === this.#told) return;
    const cursor = this.#after ? cursorText(this.#after.stamp, this.#after.sequence) : follow.after;
    if (position !== cursor) follow.tell(this.#told = position, cursor);
  }

  /** It has all that there is, and goes on waiting. */
  caughtUp(): void {
    const { idleTimeoutMs } = this.#options;
    if (idleTimeoutMs === undefined) return;
    this.#idleTimer ??= this.#feeds.clock.after(idleTimeoutMs, () => {
      const message = `feed "${this.#name}" had no message for ${count(idleTimeoutMs)} ms`;
      this.close({ error: new FeedError("feed-idle", message) });
    });
  }

  close(close: Close): void {
    this.#close ??= close;
    this.#page = undefined;
    this.#tail?.delete(this);
    this.#stopListening?.();
    this.#wake();
  }

  #more(): Promise<void> {
    if (this.#waiting) return this.#waiting.promise;
    const { promise } = this.#waiting = Promise.withResolvers();
    try {
      if (this.#tail) this.#tail.next(this, this.#after!);
      else this.#start();
    } catch (error) {
      this.close({ error });
    }
    return promise;
  }

  #start(): void {
    const { after, last, idleTimeoutMs, signal } = this.#options;
    let start: FeedStart = last === undefined ? "first" : Math.floor(checkNumber("last", last, 1));
    if (after !== undefined && after !== null) start = parseCursor(after);
    if (idleTimeoutMs !== undefined) checkNumber("idleTimeoutMs", idleTimeoutMs, 0);
    checkSignal(signal);
    signal?.throwIfAborted();
    this.#feeds.checkOpen(this.#name);
    this.#stopListening = signal && onAbort(signal, (error) => this.close({ error }));
    this.#follow = (positions.get(this) ?? (signal && positions.get(signal)))?.take(this.#options);
    const position = this.#told = this.#follow?.start;
    const place = position === undefined ? { start } : parsePosition(position);
    this.#tail = Tail.of(this.#name, this.#feeds);
    this.#tail.add(this, place);
  }

  /** Returns the index of the first of these messages. */
  #advance(messages: number): number {
    const first = this.#index;
    if ((this.#index += messages) === this.#page!.ends.length) this.#page = undefined;
    return first;
  }

  #wake(): void {
    this.#idleTimer?.cancel();
    this.#waiting?.resolve();
    this.#waiting = this.#idleTimer = undefined;
  }

  #finish(): IteratorReturnResult<undefined> {
    if (this.#close !== "done") throw this.#close!.error;
    return { done: true, value: undefined };
  }
}

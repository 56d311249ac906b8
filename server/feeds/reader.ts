import { onAbort } from "../../endpoint/abort.ts";
import { checkNumber, checkSignal } from "../../endpoint/api/checks.ts";
import type { FeedSnapshot, ReadOptions } from "../../endpoint/api/feed_types.ts";
import { checkOptions } from "../../endpoint/api/option_names.ts";
import { type FollowPosition, takePosition } from "../../endpoint/calls/follow_position.ts";
import { NEXT_RUN, type RunSource } from "../../endpoint/calls/streams.ts";
import { TimeSlice } from "../../endpoint/calls/time_slice.ts";
import type { Close } from "../../endpoint/channels/inbox.ts";
import { count, FeedError } from "../../errors.ts";
import type { Timer } from "../../session/clock.ts";
import type { Cursor } from "../../store/logs/types.ts";
import { parsePosition, type Position, positionText, textOf } from "./cursor.ts";
import type { Feeds } from "./feeds.ts";
import type { Page } from "./page.ts";
import type { Tail } from "./tail.ts";

type Options = ReadOptions & { snapshot?: (transaction: never) => unknown };

/** One loop over a feed. It holds a page at most, and asks for the next only when that is used up. */
export class FeedReader implements AsyncIterableIterator<unknown>, RunSource {
  readonly #name: string;
  readonly #feeds: Feeds;
  readonly #options: Options;
  readonly #slice: TimeSlice;
  #tail: Tail | undefined;
  #page: Page | undefined;
  #index = 0;
  /** A snapshot that it has yet to yield, and where it reads from when it next needs its tail. */
  #snapshot: FeedSnapshot | undefined;
  #place: Position | "snapshot" | undefined;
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

  constructor(name: string, feeds: Feeds, options: Options) {
    checkOptions("read", options, ["after", "last", "idleTimeoutMs", "signal", "snapshot"]);
    this.#name = name;
    this.#feeds = feeds;
    this.#options = { ...options };
    this.#slice = TimeSlice.of(feeds.clock);
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  async next(): Promise<IteratorResult<unknown>> {
    // Its first step never waits, or it could miss what is appended or deleted right after.
    if (this.#tail && this.#slice.isUsedUp()) await this.#slice.next();
    while (this.#isEmpty) await this.#more();
    if (this.#snapshot) return { done: false, value: this.#takeSnapshot() };
    if (!this.#page) return this.#finish();
    return { done: false, value: this.#page.item(this.#advance(1)) };
  }

  async [NEXT_RUN](
    maxBytes: number,
    take: (items: unknown, isRun?: boolean) => boolean,
  ): Promise<boolean> {
    while (this.#isEmpty) await this.#more();
    if (this.#snapshot) {
      if (take(this.#snapshot)) this.#takeSnapshot();
      return false;
    }
    const page = this.#page;
    if (!page) return this.#finish().done;
    const isWhole = this.#index === 0 && page.largest <= maxBytes;
    if (take(isWhole ? page : page.encoded(this.#index), isWhole)) {
      this.#advance(isWhole ? page.ends.length : 1);
    } else {
      // A page that it held while it waited would be outside every limit.
      this.#after = page.before(this.#index);
      this.#page = undefined;
    }
    return false;
  }

  return(): Promise<IteratorResult<unknown>> {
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
    const cursor = this.#after ? textOf(this.#after) : follow.after;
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

  /** Messages that it needs are gone. */
  missed(error: FeedError): void {
    if (!this.#options.snapshot) return this.close({ error });
    this.#tail!.delete(this);
    this.#tail = this.#after = undefined;
    this.#place = "snapshot";
    this.#wake();
  }

  close(close: Close): void {
    this.#close ??= close;
    this.#page = this.#snapshot = undefined;
    this.#tail?.delete(this);
    this.#stopListening?.();
    this.#wake();
  }

  get #isEmpty(): boolean {
    return !this.#page && !this.#snapshot && !this.#close;
  }

  #more(): Promise<void> {
    if (this.#waiting) return this.#waiting.promise;
    const { promise } = this.#waiting = Promise.withResolvers();
    try {
      const place = this.#place ??= this.#start();
      this.#feeds.checkOpen(this.#name);
      if (this.#tail) this.#tail.next(this, this.#after!);
      else if (place === "snapshot") this.#readSnapshot().catch((error) => this.close({ error }));
      else (this.#tail = this.#feeds.tailOf(this.#name)).add(this, place);
    } catch (error) {
      this.close({ error });
    }
    return promise;
  }

  #start(): Position | "snapshot" {
    const { after, last, idleTimeoutMs, signal, snapshot } = this.#options;
    const start = last === undefined ? "first" : Math.floor(checkNumber("last", last, 1));
    const place = after === undefined || after === null ? { start } as const : parsePosition(after);
    if (idleTimeoutMs !== undefined) checkNumber("idleTimeoutMs", idleTimeoutMs, 0);
    if (snapshot !== undefined && (typeof snapshot !== "function" || last !== undefined)) {
      throw new TypeError("snapshot must be a function, and cannot go with last");
    }
    checkSignal(signal);
    signal?.throwIfAborted();
    this.#stopListening = signal && onAbort(signal, (error) => this.close({ error }));
    // With no message to vouch for it, a position cannot show that a feed has come and gone since.
    if (snapshot) return typeof place.start === "object" ? place : "snapshot";
    this.#follow = takePosition(this, this.#options);
    const position = this.#told = this.#follow?.start;
    return position === undefined ? place : parsePosition(position);
  }

  /** A store that cannot read both as of one moment reads the feed first, so no change is missed. */
  async #readSnapshot(): Promise<void> {
    const { logs } = this.#feeds, take = this.#options.snapshot!;
    const [{ head, era }, snapshot] = await logs.snapshot?.(this.#name, take) ??
      [await logs.read(this.#name, "first", 0), await take(undefined as never)];
    if (this.#close) return;
    const cursor = positionText(head?.last, era);
    this.#snapshot = { cursor, snapshot };
    this.#place = parsePosition(cursor);
    this.#wake();
  }

  #takeSnapshot(): FeedSnapshot {
    const snapshot = this.#snapshot!;
    this.#snapshot = undefined;
    // No message vouches for this place, so it has to be there to see a feed that comes and goes.
    if (typeof (this.#place as Position).start !== "object") this.#more();
    return snapshot;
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

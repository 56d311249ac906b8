/**
 * Each answer is a feed, which any tab can read from any server.
 *
 * A server claims an answer by appending to it with `after`, which only one server can do at a given
 * place. The first claim is why a resent question starts no second answer. A later one takes over
 * from a server that has died or been redeployed, and fences it off if it was only slow.
 */
import { clearInterval, setInterval } from "node:timers";
import { type Feed, FeedError, type FeedItem, RemoteError, SessionClosedError } from "../../mod.ts";
import { generate, type Pace } from "./model.ts";

/** A claim, or a token. */
export type Entry = { question: string } | string;

/** A writer with no token to show for this long claims its answer again, to show that it lives. */
const HEARTBEAT_MS = 1_000;
const PRESUMED_DEAD_MS = 3 * HEARTBEAT_MS;

export class Answer {
  readonly #feed: Feed<Entry>;
  readonly #pace: Pace;

  constructor(feed: Feed<Entry>, pace: Pace) {
    this.#feed = feed;
    this.#pace = pace;
  }

  /** Does nothing if it has been started or stopped already. */
  async start(question: string): Promise<void> {
    await this.#claim(question, [], null);
  }

  /** This aborts `feed.signal` on whichever server is writing. */
  stop(): Promise<void> {
    return this.#feed.end(new RemoteError("the user stopped it", "stopped"));
  }

  async *read(after: string | undefined, signal: AbortSignal): AsyncGenerator<FeedItem<string>> {
    if ((await this.#feed.inspect()).state === "missing") {
      throw new RemoteError("it is no longer kept", "expired");
    }
    while (true) {
      try {
        for await (
          const item of this.#feed.read({ after, signal, idleTimeoutMs: PRESUMED_DEAD_MS })
        ) {
          after = item.cursor;
          if (typeof item.value === "string") yield { cursor: item.cursor, value: item.value };
        }
        return;
      } catch (error) {
        if (!hasCode(error, "feed-idle")) throw error;
        await this.#takeOver(after);
      }
    }
  }

  async #takeOver(last: string | undefined): Promise<void> {
    let question = "";
    const tokens: string[] = [];
    for await (const { cursor, value } of this.#feed.read()) {
      if (typeof value === "string") tokens.push(value);
      else question = value.question;
      if (cursor === last) return await this.#claim(question, tokens, cursor);
    }
  }

  async #claim(question: string, soFar: string[], after: string | null): Promise<void> {
    try {
      this.#write(question, soFar, await this.#feed.append({ question }, { after }));
    } catch (error) {
      if (!hasCode(error, "feed-conflict", "feed-ended")) throw error;
    }
  }

  /** Never rejects. */
  async #write(question: string, soFar: string[], claim: string): Promise<void> {
    const feed = this.#feed;
    const model = new AbortController();
    const signal = AbortSignal.any([feed.signal, model.signal]);
    let last = Promise.resolve(claim);
    const append = (entry: Entry) => last = last.then((after) => feed.append(entry, { after }));
    const heartbeat = setInterval(
      () => append({ question }).catch((error) => model.abort(error)),
      HEARTBEAT_MS,
    );
    let count = soFar.length;
    console.log(`answering ${feed.name} from token ${count}`);
    try {
      for await (const token of generate(question, soFar, this.#pace, signal)) {
        await append(token);
        heartbeat.refresh();
        count++;
      }
      await feed.end();
      console.log(`finished ${feed.name} at token ${count}`);
    } catch (error) {
      // After a stop, a takeover or a shutdown, the rest is not for this server to say.
      const isOver = signal.aborted || hasCode(error, "feed-conflict", "feed-ended") ||
        error instanceof SessionClosedError;
      if (isOver) console.log(`left ${feed.name} at token ${count}`);
      else await feed.end(error).catch(console.error);
    } finally {
      clearInterval(heartbeat);
    }
  }
}

function hasCode(error: unknown, ...codes: FeedError["code"][]): boolean {
  return error instanceof FeedError && codes.includes(error.code);
}

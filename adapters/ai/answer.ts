/**
 * An answer is a feed, which any tab can read from any server. Its writer appends `null` now and then,
 * so a reader that gets nothing knows that the writer has died. Whoever ends the feed stops the writer.
 */
import { onAbort } from "../../endpoint/abort.ts";
import type { Feed, FeedItem } from "../../endpoint/api/feed_types.ts";
import { FeedError, RemoteError } from "../../errors.ts";
import { ANSWER_CHUNKS_AHEAD } from "../../server_limits.ts";
import type { UIMessageChunk } from "./protocol.ts";

export type AnswerFeed = Feed<string | null>;
/** @internal */
export type Chunks = AsyncIterable<UIMessageChunk> | ReadableStream<UIMessageChunk>;

/** Returns whether this is the first try to start it. */
export function claim(feed: AnswerFeed): Promise<boolean> {
  return feed.append(null, { after: null }).then(() => true, (error) => {
    if (hasCode(error, "feed-conflict", "feed-ended")) return false;
    throw error;
  });
}

export async function write(
  feed: AnswerFeed,
  generate: (signal: AbortSignal) => Chunks | Promise<Chunks>,
  { messageId, idleTimeoutMs }: { messageId: string; idleTimeoutMs: number },
): Promise<void> {
  const failure = new AbortController();
  const signal = AbortSignal.any([feed.signal, failure.signal]);
  const append = (value: string | null) =>
    feed.append(value).catch((error) => failure.abort(error));
  async function copy(): Promise<void> {
    let count = 0, stored: Promise<unknown> | undefined;
    for await (const chunk of named(await generate(signal), messageId)) {
      if (signal.aborted) break;
      // As JSON, a tool's result arrives as it would over the SDK's own transport.
      stored = append(JSON.stringify(chunk));
      if (++count % ANSWER_CHUNKS_AHEAD === 0) await stored;
    }
    await stored;
  }
  const timer = setInterval(() => append(null), idleTimeoutMs / 4);
  try {
    signal.throwIfAborted();
    await Promise.race([copy(), new Promise((resolve) => onAbort(signal, resolve))]);
    signal.throwIfAborted();
    await feed.end();
  } catch (error) {
    const isOver = feed.signal.aborted || hasCode(error, "feed-ended");
    failure.abort(error);
    if (!isOver) await feed.end(error ?? new Error("answer threw nothing"));
  } finally {
    clearInterval(timer);
  }
}

export async function* read(
  feed: AnswerFeed,
  options: { after: string | undefined; signal: AbortSignal; idleTimeoutMs: number },
): AsyncGenerator<FeedItem<string | null>> {
  const { signal, idleTimeoutMs } = options;
  for (let { after } = options, isSilent = false;; isSilent = true) {
    const askedAt = performance.now(), { state, cursor } = await feed.inspect();
    if (state === "missing") throw new RemoteError("the answer is no longer kept", "answer-lost");
    // A store that is slow to answer has been away, and the writer could not reach it either.
    if (isSilent && cursor === after && performance.now() - askedAt < idleTimeoutMs / 4) {
      await feed.end(
        new RemoteError("the server that was writing the answer has stopped", "answer-lost"),
      );
    }
    try {
      for await (const item of feed.read({ after, signal, idleTimeoutMs })) {
        after = item.cursor;
        yield item;
      }
      return;
    } catch (error) {
      if (!hasCode(error, "feed-idle")) throw explained(error);
    }
  }
}

function explained(error: unknown): unknown {
  if (hasCode(error, "feed-gap")) {
    return new RemoteError("the answer is no longer kept", "answer-lost");
  }
  if (!(error instanceof RemoteError && error.code === "feed-failed")) return error;
  return new RemoteError("the answer failed on the server, which has the details", "answer-failed");
}

/** A replay replaces a message only if it starts with that message's ID. */
async function* named(chunks: Chunks, messageId: string): AsyncGenerator<UIMessageChunk> {
  if (!(Symbol.asyncIterator in Object(chunks))) {
    throw new TypeError(
      "answer must return a stream of chunks, such as toUIMessageStream gives",
    );
  }
  let isFirst = true;
  for await (const chunk of chunks as AsyncIterable<UIMessageChunk>) {
    if (isFirst && chunk.type !== "start") yield { type: "start", messageId };
    yield isFirst && chunk.type === "start"
      ? { ...chunk, messageId: chunk.messageId ?? messageId }
      : chunk;
    isFirst = false;
  }
}

export function hasCode(error: unknown, ...codes: FeedError["code"][]): boolean {
  return error instanceof FeedError && codes.includes(error.code);
}

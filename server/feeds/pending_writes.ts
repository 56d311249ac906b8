/** The changes that wait to be written to a feed. */
import { FeedError } from "../../errors.ts";
import type { Cursor, FeedLogs, FeedRule } from "../../store/logs/types.ts";
import type { Pending } from "../upkeep/batcher.ts";
import { cursorText, textOf } from "./cursor.ts";
import { DeletedError } from "./end_watch.ts";

/** What one `server.feed()` remembers. */
export interface Writer {
  readonly rule: FeedRule;
  /** The feed's era at this writer's last write. A different era means that the feed was deleted. */
  era: string | undefined;
  signal: AbortSignal | undefined;
}

export interface PendingWrite extends Pending<string> {
  readonly kind: "append" | "end" | "delete";
  readonly writer: Writer;
  /** The message, or else the ending. */
  readonly bytes: Uint8Array;
  readonly after: Cursor | null | undefined;
}

/** A batch succeeds or fails whole, so only writes that have the same conditions can share one. */
export function canBatch(first: PendingWrite, write: PendingWrite): boolean {
  return isPlain(first) && isPlain(write) && first.writer.era === write.writer.era;
}

function isPlain({ kind, after, writer }: PendingWrite): boolean {
  return kind === "append" && after === undefined && !sawDeletion(writer);
}

/** A writer that has not written has no era, so only its signal can tell of a deletion. */
function sawDeletion({ signal }: Writer): boolean {
  return signal?.reason instanceof DeletedError;
}

/** Resolves to each append's cursor. */
export async function writeBatch(
  logs: FeedLogs,
  name: string,
  writes: PendingWrite[],
): Promise<string[]> {
  const [{ kind, writer, bytes, after }] = writes;
  if (kind === "delete") {
    await logs.delete(name, writer.rule.ttlMs);
    // It may have a signal already, which is about to abort.
    writer.signal = AbortSignal.abort(new DeletedError(name));
    return [""];
  }
  const { rule, era } = writer;
  const messages = kind === "end" ? [] : writes.map((write) => write.bytes);
  const ending = kind === "end" ? bytes : undefined;
  const result = sawDeletion(writer)
    ? "ended"
    : await logs.write(name, { messages, ending, rule, era, after });
  if (kind === "end") return [""];
  if (result === "ended") {
    throw new FeedError(
      "feed-ended",
      `cannot append to feed "${name}": it has ended or was deleted`,
    );
  }
  if (result === "conflict") {
    const why = after ? `its last cursor is not ${textOf(after)}` : "it has messages already";
    throw new FeedError("feed-conflict", `cannot append to feed "${name}": ${why}`);
  }
  const { stamp, sequence } = result.last;
  for (const { writer } of writes) writer.era = result.era;
  return writes.map((_, index) => cursorText(stamp, sequence - writes.length + 1 + index));
}

/** The changes that wait to be written to a feed. */
import { FeedError } from "../../errors.ts";
import type { Cursor, FeedLogs, FeedRule } from "../../store/logs/types.ts";
import type { Pending } from "../upkeep/batcher.ts";
import { cursorText } from "./cursor.ts";
import { DeletedError } from "./end_watch.ts";

/** What one `server.feed()` remembers. */
export interface Writer {
  readonly rule: FeedRule;
  /** That of its last write, so that it cannot bring back a feed that was deleted under it. */
  era: string | undefined;
  signal: AbortSignal | undefined;
}

export interface Step extends Pending<string> {
  readonly kind: "append" | "end" | "delete";
  readonly writer: Writer;
  /** The message, or else the ending. */
  readonly bytes: Uint8Array;
  readonly after: Cursor | null | undefined;
}

/** A write succeeds or fails whole, so only steps that have the same conditions can share one. */
export function shares(first: Step, step: Step): boolean {
  return isPlain(first) && isPlain(step) && first.writer.era === step.writer.era;
}

function isPlain({ kind, after, writer }: Step): boolean {
  return kind === "append" && after === undefined && !sawDeletion(writer);
}

/** It may not have written yet, and so have no era. */
function sawDeletion({ signal }: Writer): boolean {
  return signal?.reason instanceof DeletedError;
}

/** Resolves to each append's cursor. */
export async function writeSteps(logs: FeedLogs, name: string, steps: Step[]): Promise<string[]> {
  const [{ kind, writer, bytes, after }] = steps;
  if (kind === "delete") {
    await logs.delete(name, writer.rule.ttlMs);
    // It may have a signal already, which is about to abort.
    writer.signal = AbortSignal.abort(new DeletedError(name));
    return [""];
  }
  const { rule, era } = writer;
  const messages = kind === "end" ? [] : steps.map((step) => step.bytes);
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
    const why = after
      ? `its last cursor is not ${cursorText(after.stamp, after.sequence)}`
      : "it has messages already";
    throw new FeedError("feed-conflict", `cannot append to feed "${name}": ${why}`);
  }
  const { stamp, sequence } = result.last;
  for (const { writer } of steps) writer.era = result.era;
  return steps.map((_, index) => cursorText(stamp, sequence - steps.length + 1 + index));
}

/**
 * The messages on the calls lane. A call's ID is the position of its request there, so a request
 * holds no ID and can move to another session as it is.
 */
import { EncodeError, ProtocolError } from "../../errors.ts";
import { ITEM_WEIGHT, MAX_CURSOR_LENGTH } from "../../limits.ts";

export const Kind = {
  /** A request that was cancelled before it left. */
  VOID: 0,
  /**
   * `[kind, shape, method, input, metadata?]`, or `[kind, shape, FOLLOW, input, metadata, method, after, start?]`,
   * or `[kind, shape, QUEUED, input, metadata, method, outbox, number, turn, previous turn]`
   */
  REQUEST: 1,
  /** `[kind, id, value]` */
  RESULT: 2,
  /** `[kind, id, message, code, data?]` */
  FAILURE: 3,
  /** `[kind, id]`: the method did not run, because its side is closing. */
  DECLINED: 4,
  /** `[kind, id]` */
  CANCEL: 5,
  /** `[kind, id]`: the method has started, and takes its input stream. */
  READY: 6,
  /** `[kind, id]`: the sender has restarted, and lost the calls with IDs below this one. */
  RESTARTED: 7,
  /** `[kind, lane, position, channel, message as bytes, error's message, code, data?]` */
  REJECTED: 8,
  /** `[kind, id, start, after]`: for as long as a follow's cursor is `after`, it stands at `start`. */
  POSITION: 9,
  /** `[kind, id]`: a follow was stopped because there was no link, or a queued call was out of turn. */
  STOPPED: 10,
} as const;

/** The bits of a request's shape. */
export const STREAMS_OUTPUT = 1;
export const STREAMS_INPUT = 2;

/** Stands where the method's name would, so that a peer that does not implement follows runs nothing. */
export const FOLLOW = "holdfast/follow";
/** The same, for a queued call. */
export const QUEUED = "holdfast/queued";

/** The kind follows a one-byte array head. */
export const KIND_OFFSET = 1;

export type Envelope = [kind: number, id: number, ...rest: unknown[]];

/** A kind that this release does not know may have any contents. */
export function asEnvelope(value: unknown): Envelope {
  if (!Array.isArray(value) || typeof value[0] !== "number") {
    throw new ProtocolError("a message on the calls lane is not an envelope");
  }
  const [kind, id] = value;
  if (Number.isSafeInteger(id) || !(kind >= Kind.REQUEST && kind <= Kind.STOPPED)) {
    return value as Envelope;
  }
  throw new ProtocolError(`an envelope of kind ${kind} needs a whole number as its second element`);
}

/** Rewords an `EncodeError` whose path starts in an envelope, which the application never sees. */
export function nameFields(error: unknown, names: Record<number, string>): unknown {
  if (!(error instanceof EncodeError)) return error;
  const message = error.message.replace(/value\[(\d)\]/, (path, index) => names[index] ?? path);
  return message === error.message
    ? error
    : new EncodeError(message, error.cause === undefined ? {} : { cause: error.cause });
}

/** Why a follow cannot go on after this, if it cannot. */
export function faultOfCursor(cursor: unknown): string | undefined {
  if (cursor === undefined || cursor === null) return;
  if (typeof cursor !== "string") return `a cursor must be text, not of type ${typeof cursor}`;
  if (cursor.length <= MAX_CURSOR_LENGTH) return;
  return `a cursor is ${cursor.length} characters long; the limit is ${MAX_CURSOR_LENGTH}`;
}

export function weightOf(size: number, items: number): number {
  return size + ITEM_WEIGHT * items;
}

/** A stream's lane is named for its call and its direction. */
export function inputLane(id: number): number {
  return 2 * id;
}

export function outputLane(id: number): number {
  return 2 * id + 1;
}

export function isAsyncIterable(value: unknown): value is AsyncIterable<unknown> {
  if (typeof value !== "object" || value === null) return false;
  // Safari's streams have no iterator.
  return Symbol.asyncIterator in value || ("getReader" in value && value instanceof ReadableStream);
}

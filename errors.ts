/** The errors that Holdfast gives to applications. */

/** The base of every Holdfast error. */
export class HoldfastError extends Error {
  /** The name of the class, which survives minification. */
  override name = "HoldfastError";
}

/** Why a session was lost. */
export type LossReason =
  | "expired"
  | "unknown-session"
  | "refused"
  | "aborted"
  | "closed-by-peer"
  | "protocol"
  | "suspended";

/** A message that `send` accepted and the peer did not acknowledge. */
export interface UnacknowledgedMessage {
  /** The channel it was sent on. The default channel is `""`. */
  channel: string;
  /** The value as it would have arrived, so after `beforeSend`. */
  value: unknown;
}

/** The messages that a lost session hands back, oldest first. It can be iterated repeatedly. */
export interface Unacknowledged<Message = UnacknowledgedMessage> extends AsyncIterable<Message> {
  /** How many there are. */
  readonly length: number;
}

/** The session ended without delivering everything, or without both sides agreeing to. */
export class SessionLostError<Message = UnacknowledgedMessage> extends HoldfastError {
  /** Always `"SessionLostError"`. */
  override name = "SessionLostError";
  /** Why the session ended. */
  readonly reason: LossReason;
  /** Exact for `"closed-by-peer"`. Otherwise the oldest may have been delivered as well. */
  readonly unacknowledged: Unacknowledged<Message>;
  readonly #discard: (() => Promise<void>) | undefined;

  /** Holdfast makes these. Applications catch them. */
  constructor(
    reason: LossReason,
    detail: string,
    unacknowledged: Unacknowledged<Message>,
    options?: ErrorOptions,
    discard?: () => Promise<void>,
  ) {
    const { length } = unacknowledged;
    const messages = length === 1 ? "message" : "messages";
    const handedBack = length > 0 ? `; ${count(length)} ${messages} handed back` : "";
    super(`session lost (${reason}): ${detail}${handedBack}`, options);
    this.reason = reason;
    this.unacknowledged = unacknowledged;
    this.#discard = discard;
  }

  /** Deletes `unacknowledged` from the store, which otherwise offers it at every start. */
  async discard(): Promise<void> {
    await this.#discard?.();
  }
}

/** This side's `afterReceive` threw over a message, which is the `cause`. `onError` gets it. */
export class RejectedError extends HoldfastError {
  /** Always `"RejectedError"`. */
  override name = "RejectedError";
  /** The default channel is `""`. */
  readonly channel: string;
  /** The message as it arrived. */
  readonly value: unknown;
  /** Whether it is on its way back to its sender. If not, this side has the only copy. */
  readonly isReturned: boolean;
  readonly #discard: (() => Promise<void>) | undefined;

  /** Holdfast makes these. Applications catch them. */
  constructor(
    why: string,
    { channel, value }: UnacknowledgedMessage,
    options: ErrorOptions,
    discard?: () => Promise<void>,
  ) {
    const fate = discard ? ", and its sender cannot be told" : "";
    super(`a message on channel "${channel}" was rejected${fate}: ${why}`, options);
    this.channel = channel;
    this.value = value;
    this.isReturned = !discard;
    this.#discard = discard;
  }

  /** Deletes a message that was not returned from the store, which otherwise reports it at every start. */
  async discard(): Promise<void> {
    await this.#discard?.();
  }
}

/** A send or call came after this side's `end` or `close`, or after an orderly close. */
export class SessionClosedError extends HoldfastError {
  /** Always `"SessionClosedError"`. */
  override name = "SessionClosedError";
}

/** One message is over `maxMessageBytes`. The session goes on. */
export class MessageTooLargeError extends HoldfastError {
  /** Always `"MessageTooLargeError"`. */
  override name = "MessageTooLargeError";
}

/** One value cannot be carried. The session goes on. */
export class EncodeError extends HoldfastError {
  /** Always `"EncodeError"`. */
  override name = "EncodeError";
}

/** The session holds as much as it may, so this message or channel was not accepted. */
export class BufferFullError extends HoldfastError {
  /** Always `"BufferFullError"`. */
  override name = "BufferFullError";
}

/** The first attempt at every URL failed. */
export class ConnectError extends HoldfastError {
  /** Always `"ConnectError"`. */
  override name = "ConnectError";
}

/** Throw this from `authenticate` to refuse a client. The client gets the message. */
export class RefusedError extends HoldfastError {
  /** Always `"RefusedError"`. */
  override name = "RefusedError";
}

/** A method threw on the peer, or the peer could not run it. */
export class RemoteError extends HoldfastError {
  /** Always `"RemoteError"`. */
  override name = "RemoteError";
  /** The `code` that the method gave, or `"internal"` if it threw anything but a deliberate error. */
  readonly code: string | number | undefined;
  /** What the method gave as `data`, if it threw a `RemoteError`. */
  declare readonly data: unknown;

  /** A method may throw one, to give its caller a `code` and any `data` that a message can hold. */
  constructor(message: string, code?: string | number, options?: { data?: unknown }) {
    super(message);
    this.code = code;
    if (options?.data !== undefined) this.data = options.data;
  }
}

/** The session was lost under a call. */
export class CallLostError extends HoldfastError {
  /** Always `"CallLostError"`. */
  override name = "CallLostError";
  /** `"not-started"` means that the method never ran, so the call is safe to make again. */
  readonly outcome: "not-started" | "unknown";

  /** Holdfast makes these. Applications catch them. */
  constructor(message: string, outcome: "not-started" | "unknown", options?: ErrorOptions) {
    super(message, options);
    this.outcome = outcome;
  }
}

/** Why a feed could not be read or written. A caller gets it as a `RemoteError` with the same code. */
export class FeedError extends HoldfastError {
  /** Always `"FeedError"`. */
  override name = "FeedError";
  /** What went wrong. */
  readonly code:
    | "feed-gap"
    | "feed-conflict"
    | "feed-ended"
    | "feed-idle"
    | "feed-full"
    | "bad-cursor";

  /** Holdfast makes these. Applications catch them. */
  constructor(code: FeedError["code"], message: string) {
    super(message);
    this.code = code;
  }
}

/** The peer's bytes break the protocol. Applications see it as the cause of another error. */
export class ProtocolError extends HoldfastError {
  override name = "ProtocolError";
}

/** `action` is what could not be done, as in `use feed "news"`. */
export function shutDownError(action: string): SessionClosedError {
  return new SessionClosedError(`cannot ${action}: the server has shut down`);
}

/** A number as error messages show it: 16,777,216. */
export function count(value: number): string {
  return value.toLocaleString("en-US");
}

/** The text of anything that can be thrown. */
export function messageOf(thrown: unknown): string {
  try {
    return String(thrown instanceof Error ? thrown.message : thrown);
  } catch {
    return "an object that has no text form";
  }
}

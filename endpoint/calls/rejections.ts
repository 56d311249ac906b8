/**
 * The messages that `afterReceive` throws over. Each goes back to its sender on the calls lane, and is
 * held until the sender has acknowledged that. One that cannot go back is this side's to deal with.
 */
import { decode } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import { HoldfastError, messageOf, ProtocolError, RejectedError } from "../../errors.ts";
import { FRAME_COST, MAX_REASON_LENGTH, REJECTION_ERROR_BYTES } from "../../limits.ts";
import type { Receiver } from "../../session/lanes/receiver.ts";
import type { Sender } from "../../session/lanes/sender.ts";
import { guard, handled } from "../promises.ts";
import type { SessionHost } from "../session_host.ts";
import { type Envelope, Kind } from "./envelope.ts";
import { fieldsOf, INTERNAL, isDeliberate, remoteError } from "./failures.ts";

/** Starts the name of a rejected message's record in a store. */
const RECORD_PREFIX = "rejected:";
const FAULT = ["afterReceive failed on the peer, which has the details", INTERNAL];

interface Rejected {
  channel: string;
  bytes: Uint8Array;
  why: string;
  /** The position on the calls lane of the envelope that returns it, if there is one. */
  envelope?: number;
}

export class Rejections {
  readonly #host: SessionHost;
  /** The calls lane. */
  readonly #sender: Sender;
  /** The messages that are on their way back, oldest first. */
  readonly #returning = new Map<string, Rejected>();
  /** The messages that came from the store, and were never on their way. */
  readonly #inherited = new Map<string, Rejected>();
  /** What each counts for, whether it is held here or only in the store, and their sum. */
  readonly #costs = new Map<string, number>();
  bytes = 0;

  constructor(host: SessionHost, sender: Sender) {
    this.#host = host;
    this.#sender = sender;
  }

  get areOwed(): boolean {
    return this.#returning.size > 0;
  }

  restore(key: string, rejected: Rejected): void {
    (rejected.envelope === undefined ? this.#inherited : this.#returning).set(key, rejected);
    this.#count(key, rejected, FRAME_COST + rejected.bytes.length);
  }

  add(receiver: Receiver, cause: unknown): void {
    const { life, storage } = this.#host;
    const { revision, sessionBytes } = life.lanes.budget;
    const key = `${RECORD_PREFIX}${receiver.lane}:${receiver.position}`;
    const why = messageOf(cause).slice(0, MAX_REASON_LENGTH);
    const rejected: Rejected = { channel: `${receiver.name}`, bytes: receiver.copyLast(), why };
    // A peer could otherwise fill memory or the store, by sending on and acknowledging nothing.
    const hasRoom = life.outcome !== undefined || this.bytes < sessionBytes;
    if (hasRoom && revision > 0 && !life.outcome) this.#return(receiver, rejected, cause);
    const isReturned = rejected.envelope !== undefined;
    if (isReturned) this.#returning.set(key, rejected);
    if (isReturned || (hasRoom && storage)) {
      this.#count(key, rejected, FRAME_COST + rejected.bytes.length);
      if (storage) handled(storage.end.write(key, rejected));
    }
    this.#report(key, rejected, isReturned, { cause });
  }

  /** The calls lane has moved. */
  refresh(): void {
    // The session has moved to an older peer, which would acknowledge them and do no more.
    if (this.#host.life.lanes.budget.revision === 0) this.#giveUp(this.#returning);
    for (const [key, rejected] of this.#returning) {
      if (rejected.envelope! >= this.#sender.acknowledged) return this.#sender.want();
      this.#returning.delete(key);
      this.#forget(key, rejected);
    }
  }

  sessionEnded(): void {
    if (this.#host.life.outcome!.reason === "suspended") return;
    this.refresh();
    this.#giveUp(this.#inherited);
    this.#giveUp(this.#returning);
  }

  #giveUp(held: Map<string, Rejected>): void {
    for (const [key, rejected] of held) this.#report(key, rejected, false, {});
    held.clear();
  }

  #return({ lane, position }: Receiver, rejected: Rejected, cause: unknown): void {
    const sender = this.#sender;
    const { channel, bytes } = rejected;
    try {
      sender.append([Kind.REJECTED, lane, position, channel, bytes, ...told(cause)], Infinity);
      rejected.envelope = sender.position - 1;
      sender.want();
    } catch {
      // The lane is full.
    }
  }

  #report(key: string, rejected: Rejected, isReturned: boolean, options: ErrorOptions): void {
    const { settings, session } = this.#host;
    const message = { channel: rejected.channel, value: decode(rejected.bytes.slice()) };
    const discard = isReturned ? undefined : async () => await this.#forget(key, rejected);
    const error = new RejectedError(rejected.why, message, options, discard);
    // Later, because this is the middle of taking a message, or of ending the session.
    queueMicrotask(() => settings.report(error, session));
  }

  /** A store's failure is reported by the session, so this may be left unawaited. */
  #forget(key: string, rejected: Rejected): Promise<void> | undefined {
    const { storage } = this.#host;
    if (!this.#costs.has(key)) return;
    this.#count(key, rejected, 0);
    return storage && handled(storage.end.write(key, undefined));
  }

  #count(key: string, { envelope }: Rejected, cost: number): void {
    const change = cost - (this.#costs.get(key) ?? 0);
    if (cost > 0) this.#costs.set(key, cost);
    else this.#costs.delete(key);
    this.bytes += change;
    if (envelope !== undefined) this.#host.life.lanes.budget.addOverhead(change);
  }
}

/** Finds the rejected messages among the records that a session came with. */
export function restoreRejections(
  host: SessionHost,
  records: ReadonlyMap<string, Uint8Array>,
): void {
  for (const [name, bytes] of records) {
    if (!name.startsWith(RECORD_PREFIX)) continue;
    host.exchange.openRejections().restore(name, decode(bytes) as Rejected);
  }
}

/** What the sender may read of a hook's error. */
function told(cause: unknown): unknown[] {
  let fields: unknown[] = FAULT;
  try {
    if (isDeliberate(cause)) fields = fieldsOf(cause);
    encode(fields, REJECTION_ERROR_BYTES);
    return fields;
  } catch {
    // Its data is too large, or cannot be sent.
    return fields.slice(0, 2);
  }
}

/** Gives the application a message of its own that the peer has rejected. */
export function takeBack(host: SessionHost, envelope: Envelope): void {
  const { settings: { onRejected, report }, session } = host;
  const [, lane, position, channel, bytes, ...fields] = envelope;
  if (
    typeof position !== "number" || typeof channel !== "string" || !(bytes instanceof Uint8Array)
  ) {
    throw new ProtocolError("a rejection has no valid position, channel or message");
  }
  const message = { channel, value: decode(bytes.slice()) };
  const error = remoteError(fields);
  const news =
    `the peer rejected a message on channel "${channel}" (onRejected would get its value)`;
  const tell = onRejected ?? (() => report(new HoldfastError(news, { cause: error }), session));
  const handOver = (): Promise<void> =>
    guard(() => tell({ ...message, error }, session), (thrown) => report(thrown, session));
  const { mailboxes } = host.endpoint;
  mailboxes?.takeBack(host, lane, position, [channel, bytes])?.catch(handOver) ?? handOver();
}

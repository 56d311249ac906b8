import { FrameType } from "../../codec/frame.ts";
import { FRAME_COST } from "../../limits.ts";
import type { Budget } from "./budget.ts";
import type { OutFrame } from "./frame_writer.ts";
import { chargeOf, costOf, dataTypeOf } from "./lane.ts";

/** A sender's estimate of what its peer holds unread on one lane. It is never too low. */
export class PeerWindow {
  /** The offset that the peer's application has read to. */
  credit = 0;
  readonly #total: Budget | undefined;
  /** The offset up to which the peer has set space aside. */
  #reach = 0;
  #unread = 0;

  /** `total` is absent for a lane that does not count toward the session's limit. */
  constructor(total: Budget | undefined) {
    this.#total = total;
  }

  /** A message that is larger than the window goes when the window is empty. */
  admits(frame: OutFrame, windowBytes: number): boolean {
    const charge = chargeOf(frame, frame);
    return charge === 0 || this.#unread === 0 || this.#unread + charge <= windowBytes;
  }

  sent(frame: OutFrame): void {
    // The peer sets aside all of a split message at once, which a resume in its middle has to count.
    const rest = dataTypeOf(frame) === FrameType.MESSAGES
      ? costOf(frame)
      : FRAME_COST + frame.count;
    const from = Math.max(this.#reach, frame.offset);
    this.#reach = frame.offset + rest;
    this.#set(this.#unread + this.#reach - from);
  }

  acknowledge(received: number, credit: number, most: number): void {
    this.credit = credit;
    // A peer with a store can tell late of frames from the last link, which are then not sent again.
    if (received > this.#reach) this.rewind(received, most);
    else this.#set(Math.min(this.#unread, this.#reach - credit));
  }

  /** Starts again from what the peer has received, of which it holds no more than `most`. */
  rewind(received: number, most: number): void {
    this.#reach = received;
    this.#set(Math.min(most, received - this.credit));
  }

  #set(unread: number): void {
    if (this.#total) this.#total.unreadAtPeer += unread - this.#unread;
    this.#unread = unread;
  }
}

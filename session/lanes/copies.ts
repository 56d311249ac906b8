import { Encoded } from "../../codec/encode.ts";
import { BufferFullError } from "../../errors.ts";
import { MAX_COPIES } from "../../server_limits.ts";
import type { Lanes } from "./lanes.ts";
import type { Sender } from "./sender.ts";

/** A run of copies on a lane: the first, and the last plus one. */
export type CopyRun = [lane: number, first: number, end: number];

/**
 * The messages of a session that are copies of letters. Their originals are in a mailbox, so none is
 * handed back. Each lane keeps the positions of its undelivered ones, with the numbers of their letters.
 */
export class Copies {
  /** Where the latest were. A rejection comes after the acknowledgement, and names only that. */
  runs: CopyRun[] = [];
  readonly #lanes: Lanes;
  #senders: Sender[] = [];
  readonly #onMoved: (acknowledged: number[]) => void;

  /** `onMoved` gets the numbers of letters. It is also called when a lane may have more room. */
  constructor(lanes: Lanes, onMoved: (acknowledged: number[]) => void) {
    this.#lanes = lanes;
    this.#onMoved = onMoved;
  }

  get undelivered(): [lane: number, [position: number, number: number][]][] {
    return this.#senders.map(({ lane, copies }) => [lane, [...copies!.positions]]);
  }

  hasRoomFor(more: number): boolean {
    const senders = this.#senders;
    const count = senders.reduce((sum, { copies }) => sum + copies!.positions.size, more);
    return count <= MAX_COPIES && senders.every((sender) => sender.hasRoom);
  }

  has(lane: number, position: number): boolean {
    return this.runs.some((run) => run[0] === lane && run[1] <= position && position < run[2]);
  }

  /** Returns whether there was room. Throws if the channel can never take it. */
  add(channel: string, message: Uint8Array, number: number): boolean {
    const { sender, sender: { lane, position, lossy, buffered } } = this.#lanes.channel(channel);
    if (sender.ended) throw new Error(`this side has ended channel "${channel}"`);
    // A lossy lane would make room by dropping earlier letters, which would then come late.
    const most = this.#lanes.budget.agreed.windowBytes / 2;
    if (lossy && buffered > 0 && buffered + message.length > most) return false;
    try {
      sender.append(new Encoded(message));
    } catch (error) {
      if (error instanceof BufferFullError) return false;
      throw error;
    }
    this.mark(lane, position, number);
    const last = this.runs.at(-1);
    if (last?.[0] === lane && last[2] === position) last[2]++;
    else if (this.runs.push([lane, position, position + 1]) > MAX_COPIES) this.runs.shift();
    return true;
  }

  /** Notes that a message which is on its lane already is a copy. */
  mark(lane: number, position: number, number: number): void {
    const sender = this.#lanes.senders.get(lane)!;
    if (!sender.copies) this.#senders.push(sender);
    (sender.copies ??= { owner: this, positions: new Map() }).positions.set(position, number);
  }

  /** Asks the peer not to delay its acknowledgements. */
  want(): void {
    for (const sender of this.#senders) sender.want();
  }

  /** These messages of a lane have been delivered, or dropped. */
  settle(sender: Sender, first: number, end: number, wereDelivered: boolean): void {
    const { positions } = sender.copies!;
    const numbers: number[] = [];
    for (const [position, number] of positions) {
      if (position >= end) break;
      if (position >= first && positions.delete(position)) numbers.push(number);
    }
    if (positions.size === 0) {
      sender.copies = undefined;
      this.#senders = this.#senders.filter((other) => other !== sender);
    }
    if (wereDelivered || numbers.length > 0) this.#onMoved(wereDelivered ? numbers : []);
  }
}

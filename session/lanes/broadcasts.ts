import { Encoded } from "../../codec/encode.ts";
import { DATA_HEADER_BYTES, FrameType } from "../../codec/frame.ts";
import { Slab } from "../../codec/slab.ts";
import { FRAME_COST, MAX_PAYLOAD_BYTES } from "../../limits.ts";
import { MAX_BROADCAST_RUNS, SHARED_BROADCAST_BYTES } from "../../server_limits.ts";
import type { Gap } from "./dropper.ts";
import type { Lanes } from "./lanes.ts";
import type { Sender } from "./sender.ts";

/** One message for many sessions. If it fits in a frame, their lanes refer to one copy of it. */
export class Broadcast extends Encoded {
  readonly channel: string;
  readonly size: number;
  #slab: Slab | undefined;

  constructor(channel: string, bytes: Uint8Array) {
    super(bytes);
    this.channel = channel;
    this.size = bytes.length;
  }

  /** Returns how far behind the peer was, or nothing if this side has ended the channel. */
  queueOn(lanes: Lanes): number | undefined {
    const { sender } = lanes.channel(this.channel);
    if (sender.ended) return;
    const backlog = sender.lossy ? 0 : sender.buffered;
    // Small messages that wait together are cheaper as copies in one frame.
    const shares = this.size >= SHARED_BROADCAST_BYTES || sender.exposed === sender.position;
    if (shares && !sender.log && this.size <= MAX_PAYLOAD_BYTES) this.#share(lanes, sender);
    else sender.append(this, Infinity);
    (sender.broadcasts ??= new Broadcasts()).add(sender.position - 1);
    // The peer hurries only for one lane's window, and many lanes together can fill the session.
    if (lanes.budget.sending > lanes.budget.sessionBytes / 4) sender.want();
    return backlog;
  }

  /** Gives the lane a frame in the shared slab, which has room for a header at its start. */
  #share(lanes: Lanes, sender: Sender): void {
    const { size } = this, { frames } = sender;
    if (!this.#slab) {
      this.#slab = Slab.shared(DATA_HEADER_BYTES + size);
      this.#slab.bytes.set(this.bytes, DATA_HEADER_BYTES);
    }
    sender.admit(size);
    frames.seal();
    frames.openAt(this.#slab, 0, FrameType.MESSAGES, 1, sender.nextRun()).end += size;
    frames.frameLimit = 0;
    sender.position++;
    sender.count(size, size + FRAME_COST);
    sender.dropper?.shed(lanes.budget.agreed.windowBytes);
    lanes.sendable(sender, size);
  }
}

/**
 * Which of a lane's latest messages are broadcasts. Those are for whoever is there, so they are no
 * loss when a member leaves. Any that it has forgotten count as the session's own messages.
 */
export class Broadcasts {
  /** The latest run is kept apart from the others, so that adding to it touches nothing else. */
  #first = 0;
  #end = 0;
  #earlier: Gap[] | undefined;

  constructor(runs?: Gap[]) {
    this.#earlier = runs;
  }

  /** The first of each run, and the last plus one. */
  get runs(): Gap[] {
    const latest: Gap[] = this.#end > 0 ? [[this.#first, this.#end]] : [];
    return [...this.#earlier ?? [], ...latest];
  }

  add(position: number): void {
    if (position !== this.#end) {
      const earlier = this.#end > 0 ? (this.#earlier ??= []) : undefined;
      if (earlier && earlier.push([this.#first, this.#end]) >= MAX_BROADCAST_RUNS) earlier.shift();
      this.#first = position;
    }
    this.#end = position + 1;
  }

  has(position: number): boolean {
    const isIn = ([first, end]: Gap): boolean => first <= position && position < end;
    return isIn([this.#first, this.#end]) || !!this.#earlier?.some(isIn);
  }

  /** The runs that the peer has not acknowledged whole. */
  after(acknowledged: number): Gap[] {
    return this.runs.filter(([, end]) => end > acknowledged);
  }

  /** How many are neither acknowledged nor dropped. */
  undelivered(acknowledged: number, dropped: Gap[]): number {
    const { runs } = this;
    const between = ([from, to]: Gap): number =>
      runs.reduce(
        (sum, [first, end]) => sum + Math.max(0, Math.min(end, to) - Math.max(first, from)),
        0,
      );
    return dropped.reduce((left, gap) => left - between(gap), between([acknowledged, Infinity]));
  }
}

/** Asks the peer not to delay its acknowledgements on any channel. */
export function wantAll(lanes: Lanes): void {
  for (const sender of lanes.channelSenders) sender.want();
}

/** Grows whenever the peer has received or read more of a channel. */
export function progressOf(lanes: Lanes, channel: string): number {
  const sender = lanes.channels.get(channel)?.sender;
  return sender ? sender.received + sender.acknowledged + sender.credit : 0;
}

import { BufferFullError, count, ProtocolError } from "../../errors.ts";
import { MAX_CALLS, MAX_CHANNELS, MAX_NAME_LENGTH } from "../../limits.ts";
import type { Budget } from "./budget.ts";
import { CALLS_LANE, DEFAULT_LANE, type LaneName } from "./lane.ts";
import { Receiver, type ReceiverHost } from "./receiver.ts";
import type { Scheduler } from "../link/scheduler.ts";
import { Sender, type SenderHost } from "./sender.ts";

/** A lane each way, under one name. */
export interface ChannelLanes {
  readonly name: string;
  readonly sender: Sender;
  /** Absent until the peer has opened its lane. */
  receiver: Receiver | undefined;
  /** Whether the peer named the channel first, and so answers for it under the limit. */
  readonly namedByPeer: boolean;
}

export interface LaneEvents {
  /** The peer has opened its lane of a channel, or a stream. */
  opened(receiver: Receiver): void;
  /** Both lanes of a channel have been read to their ends, and the session has forgotten it. */
  channelFinished(channel: ChannelLanes): void;
  /** A message from a peer that is closing has arrived or been taken. */
  lastMessagesMoved(): void;
}

/** The lanes of one session, from their opening until both sides have finished with them. */
export class Lanes implements SenderHost, ReceiverHost {
  readonly budget: Budget;
  readonly senders: Map<number, Sender> = new Map();
  readonly receivers: Map<number, Receiver> = new Map();
  readonly channels: Map<string, ChannelLanes> = new Map();
  /** The default channel. It leaves `channels` when it finishes, like any other. */
  main!: ChannelLanes;
  /** Absent while there is no link. A new link finds out afresh what there is to send. */
  scheduler: Scheduler | undefined;
  events: LaneEvents | undefined;
  /** The last lane that this side opened, and the last that the peer did. */
  lastOpened: number = CALLS_LANE;
  lastHeardOf: number = CALLS_LANE;
  /** Whether this side, or the peer, reads channels no more. */
  stopped = false;
  peerStopped = false;
  /** Frames that were transmitted again. */
  retransmitted = 0;
  #namedByPeer = 0;
  protected streams = 0;

  constructor(budget: Budget) {
    this.budget = budget;
  }

  /** Makes the lanes that every session starts with. */
  start(): this {
    const sender = this.addSender(DEFAULT_LANE, "");
    const receiver = this.addReceiver(DEFAULT_LANE, "");
    this.channels.set("", this.main = { name: "", sender, receiver, namedByPeer: false });
    this.addSender(CALLS_LANE, null);
    this.addReceiver(CALLS_LANE, null);
    return this;
  }

  /** The channel of this name, which is opened if there is none. */
  channel(name: string): ChannelLanes {
    const channel = this.channels.get(name);
    if (channel) return channel;
    const open = this.channels.size - Number(this.channels.has(""));
    if (open < MAX_CHANNELS) return this.#addChannel(name, false);
    throw new BufferFullError(
      `cannot open channel "${name}": the session has ${count(open)} channels, and the limit is ` +
        `${count(MAX_CHANNELS)} (a channel finishes once both sides have ended it and read it all)`,
    );
  }

  /** Opens a lane toward the peer. */
  open(name: string | number): Sender {
    const sender = this.addSender(++this.lastOpened, name);
    this.scheduler?.open(sender);
    return sender;
  }

  /** Takes an `OPEN` frame. */
  heardOf(lane: number, name: unknown): void {
    if (lane <= this.lastHeardOf) return;
    if (lane > this.lastHeardOf + 1) {
      throw new ProtocolError(`lane ${lane} was opened out of order`);
    }
    const receiver = typeof name === "number"
      ? this.#acceptStream(lane, name)
      : this.#acceptChannel(lane, name);
    this.lastHeardOf = lane;
    this.events?.opened(receiver);
  }

  /** Ends what this side sends on every channel, and reads none of them any more. */
  stop(): void {
    this.stopped = true;
    for (const { sender, receiver } of this.channels.values()) {
      sender.end();
      receiver?.stop();
    }
  }

  /** Whether the peer may be told of this lane. Without a store, it always may. */
  isCommitted(_sender: Sender): boolean {
    return true;
  }

  sendable(sender: Sender, bytes: number): void {
    this.scheduler?.send(sender, bytes);
  }

  wanting(sender: Sender): void {
    this.scheduler?.want(sender);
  }

  moved(receiver: Receiver, urgent: boolean): void {
    this.scheduler?.acknowledge(receiver, urgent);
    if (this.peerStopped) this.events?.lastMessagesMoved();
    if (urgent && receiver.finished && this.receivers.delete(receiver.lane)) {
      this.finished(receiver);
    }
  }

  /** Forgets a sender once the peer has read its lane to the end. */
  acknowledged(sender: Sender): void {
    if (sender.finished && this.senders.delete(sender.lane)) this.finished(sender);
  }

  /** One end has finished. Returns its channel, if that has now finished as a whole. */
  protected finished(end: Sender | Receiver): ChannelLanes | undefined {
    if (typeof end.name === "number" && end instanceof Receiver) this.streams--;
    const channel = typeof end.name === "string" ? this.channels.get(end.name) : undefined;
    if (!channel?.sender.finished || !channel.receiver?.finished) return;
    this.channels.delete(channel.name);
    if (channel.namedByPeer) this.#namedByPeer--;
    this.events?.channelFinished(channel);
    return channel;
  }

  protected addSender(lane: number, name: LaneName): Sender {
    const sender = new Sender(lane, name, this);
    this.senders.set(lane, sender);
    return sender;
  }

  protected addReceiver(lane: number, name: LaneName): Receiver {
    const receiver = new Receiver(lane, name, this);
    this.receivers.set(lane, receiver);
    return receiver;
  }

  #addChannel(name: string, namedByPeer: boolean): ChannelLanes {
    const channel: ChannelLanes = {
      name,
      sender: this.open(name),
      receiver: undefined,
      namedByPeer,
    };
    this.channels.set(name, channel);
    if (this.stopped) channel.sender.end();
    return channel;
  }

  #acceptChannel(lane: number, name: unknown): Receiver {
    if (typeof name !== "string" || name === "" || name.length > MAX_NAME_LENGTH) {
      throw new ProtocolError(`lane ${lane} has no valid name`);
    }
    let channel = this.channels.get(name);
    if (channel?.receiver) throw new ProtocolError(`lane ${lane} opens a channel that is open`);
    if (!channel && ++this.#namedByPeer > MAX_CHANNELS) {
      throw new ProtocolError(`the peer opened over ${count(MAX_CHANNELS)} channels`);
    }
    channel ??= this.#addChannel(name, true);
    channel.receiver = this.addReceiver(lane, name);
    if (this.stopped) channel.receiver.stop();
    return channel.receiver;
  }

  #acceptStream(lane: number, name: number): Receiver {
    // One for each call in each direction, and as many again that are ending after a cancellation.
    if (++this.streams > 4 * MAX_CALLS) throw new ProtocolError("the peer opened too many streams");
    return this.addReceiver(lane, name);
  }
}

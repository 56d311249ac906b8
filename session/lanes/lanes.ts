import { BufferFullError, count, ProtocolError } from "../../errors.ts";
import { LANE_END_BYTES, MAX_CALLS, MAX_CHANNELS, MAX_NAME_LENGTH } from "../../limits.ts";
import type { Lifecycle } from "../lifecycle.ts";
import * as Due from "../link/due.ts";
import type { Scheduler } from "../link/scheduler.ts";
import { SmallMap } from "../small_map.ts";
import type { Budget } from "./budget.ts";
import { CALLS_LANE, DEFAULT_LANE, type LaneName } from "./lane.ts";
import { Receiver } from "./receiver.ts";
import { Sender } from "./sender.ts";

/** A lane each way, under one name. */
export interface ChannelLanes {
  readonly name: string;
  readonly sender: Sender;
  /** Absent until the peer has opened its lane. */
  receiver: Receiver | undefined;
  /** Whether the peer named the channel first, and so answers for it under the limit. */
  namedByPeer: boolean;
}

/** The part that keeps a session's lanes in a store. */
export interface LanesLog {
  /** The last lane that the store knows this side to have opened. */
  readonly lastOpened: number;
  /** Gives one end of a new lane its log. */
  add(end: Sender | Receiver): void;
  /** The session has forgotten this end, so the store does too. */
  remove(end: Sender | Receiver): void;
  afterCommit(callback: () => void): void;
  /** Lets the receivers announce uncommitted positions, in a farewell that waits for the commit. */
  assumeCommitted(): void;
}

/** The lanes of one session, from their opening until both sides have finished with them. */
export class Lanes {
  readonly budget: Budget;
  readonly life: Lifecycle;
  readonly senders: SmallMap<number, Sender> = new SmallMap();
  readonly receivers: SmallMap<number, Receiver> = new SmallMap();
  readonly channels: SmallMap<string, ChannelLanes> = new SmallMap();
  /** The default channel. It leaves `channels` when it finishes, like any other. */
  main!: ChannelLanes;
  log: LanesLog | undefined;
  /** Absent while there is no link. A new link finds out afresh what there is to send. */
  scheduler: Scheduler | undefined;
  /** The last lane that this side opened, and the last that the peer did. */
  lastOpened: number = CALLS_LANE;
  lastHeardOf: number = CALLS_LANE;
  /** Frames that were transmitted again. */
  retransmitted = 0;
  #namedByPeer = 0;
  #streams = 0;

  constructor(budget: Budget, life: Lifecycle) {
    this.budget = budget;
    this.life = life;
  }

  /** The senders of the channels, as opposed to those of calls and streams. */
  get channelSenders(): Sender[] {
    return Array.from(this.channels.values(), (channel) => channel.sender);
  }

  get namedChannels(): number {
    return this.channels.size - Number(this.channels.has(""));
  }

  /** Makes the lanes that every session starts with. */
  start(): void {
    this.addSender(DEFAULT_LANE, "");
    this.addReceiver(DEFAULT_LANE, "");
    if (this.log) this.openCalls();
  }

  /** Many sessions never have a call, so the two ends of that lane are made on first use. */
  openCalls(): { sender: Sender; receiver: Receiver } {
    const sender = this.senders.get(CALLS_LANE) ?? this.addSender(CALLS_LANE, null);
    const receiver = this.receivers.get(CALLS_LANE) ?? this.addReceiver(CALLS_LANE, null);
    return { sender, receiver };
  }

  /** The channel of this name, which is opened if there is none. The default one never reopens. */
  channel(name: string): ChannelLanes {
    const channel = name === "" ? this.main : this.channels.get(name);
    if (channel) return channel;
    const open = this.namedChannels;
    const { maxChannels } = this.budget.agreed;
    if (open < maxChannels) return this.#addChannel(name);
    throw new BufferFullError(
      `cannot open channel "${name}": the session has ${count(open)} channels, and the limit is ` +
        `${count(maxChannels)} (a channel finishes once both sides have ended it and read it all)`,
    );
  }

  /** Accepts a message as it is, with no hook and no wait for room. */
  enqueue(channel: string, value: unknown): void {
    this.channel(channel).sender.append(value);
  }

  /** Opens a lane toward the peer. */
  open(name: string | number): Sender {
    const sender = this.addSender(++this.lastOpened, name);
    this.announce();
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
    this.life.owner.opened(receiver);
  }

  /** Ends what this side sends on every channel, and reads none of them any more. */
  stop(): void {
    for (const { sender, receiver } of this.channels.values()) {
      sender.end();
      receiver?.log?.finishAll();
      receiver?.stop();
    }
  }

  /** The last lane that the peer may be told of. With a store, that is the last that it has. */
  get lastCommitted(): number {
    return (this.log ?? this).lastOpened;
  }

  /** Tells the peer of the lanes that it may now hear of. */
  announce(): void {
    this.scheduler?.signal(Due.OPENS);
  }

  /** Lets go of the spare space of the lanes that are quiet. */
  rest(): void {
    for (const receiver of this.receivers.values()) if (!receiver.hasUnread) receiver.rest();
  }

  /** Calls back once a restart would remember everything up to now. Without a store, that is now. */
  afterCommit(callback: () => void): void {
    if (this.log) this.log.afterCommit(callback);
    else callback();
  }

  sendable(sender: Sender, bytes: number): void {
    this.scheduler?.send(sender, bytes);
  }

  wanting(sender: Sender): void {
    this.scheduler?.want(sender);
  }

  moved(receiver: Receiver, urgent: boolean): void {
    this.scheduler?.acknowledge(receiver, urgent);
    if (this.life.peerClosing) this.life.owner.lastMessagesMoved();
    if (urgent && receiver.finished && this.receivers.delete(receiver.lane)) {
      this.#finished(receiver);
    }
  }

  /** Forgets a sender once the peer has read its lane to the end. */
  acknowledged(sender: Sender): void {
    if (sender.finished && this.senders.delete(sender.lane)) this.#finished(sender);
  }

  /** One end has finished. A channel is forgotten once both of its ends have. */
  #finished(end: Sender | Receiver): void {
    if (end instanceof Receiver) end.rest();
    if (end.kind === "stream") {
      if (end instanceof Receiver) this.#streams--;
      return this.#forget(end);
    }
    const channel = this.channels.get(end.name as string);
    if (!channel?.sender.finished || !channel.receiver?.finished) return;
    this.channels.delete(channel.name);
    if (channel.namedByPeer) this.#namedByPeer--;
    this.life.owner.channelFinished(channel);
    // The default channel stays in the store, for its counts.
    if (channel === this.main) return;
    this.#forget(channel.sender);
    this.#forget(channel.receiver);
  }

  #forget(end: Sender | Receiver): void {
    this.#count(end, -1);
    this.log?.remove(end);
  }

  /** The lanes that every session has are bounded by the number of sessions. */
  #count({ lane, name }: Sender | Receiver, sign: 1 | -1): void {
    // A store's logs about double it.
    const bytes = LANE_END_BYTES * (this.log ? 2 : 1) + String(name).length;
    if (lane > CALLS_LANE) this.budget.addOverhead(sign * bytes);
  }

  /** Makes one end of a lane. A channel's sender comes before its receiver. */
  addSender(lane: number, name: LaneName): Sender {
    const sender = new Sender(lane, name, this);
    this.senders.set(lane, sender);
    this.#count(sender, 1);
    this.log?.add(sender);
    if (sender.kind !== "channel") return sender;
    const channel = { name: name as string, sender, receiver: undefined, namedByPeer: false };
    this.channels.set(channel.name, channel);
    if (lane === DEFAULT_LANE) this.main = channel;
    return sender;
  }

  addReceiver(lane: number, name: LaneName): Receiver {
    const receiver = new Receiver(lane, name, this);
    this.receivers.set(lane, receiver);
    this.#count(receiver, 1);
    this.log?.add(receiver);
    if (receiver.kind === "calls") receiver.reader = this.life.owner;
    if (receiver.kind === "stream") this.#streams++;
    if (receiver.kind === "channel") this.channels.get(name as string)!.receiver = receiver;
    return receiver;
  }

  #addChannel(name: string): ChannelLanes {
    const sender = this.open(name);
    if (this.life.closing) sender.end();
    return this.channels.get(name)!;
  }

  #acceptChannel(lane: number, name: unknown): Receiver {
    if (typeof name !== "string" || name === "" || name.length > MAX_NAME_LENGTH) {
      throw new ProtocolError(`lane ${lane} has no valid name`);
    }
    const channel = this.channels.get(name);
    if (channel?.receiver) throw new ProtocolError(`lane ${lane} opens a channel that is open`);
    const { maxChannels = MAX_CHANNELS } = this.budget.own;
    if (!channel && ++this.#namedByPeer > maxChannels) {
      throw new ProtocolError(`the peer opened over ${count(maxChannels)} channels (maxChannels)`);
    }
    if (!channel) this.#addChannel(name).namedByPeer = true;
    const receiver = this.addReceiver(lane, name);
    if (this.life.closing) receiver.stop();
    return receiver;
  }

  #acceptStream(lane: number, name: number): Receiver {
    // One for each call in each direction and each follow, and as many again that were cancelled.
    if (this.#streams >= 6 * MAX_CALLS) throw new ProtocolError("the peer opened too many streams");
    return this.addReceiver(lane, name);
  }
}

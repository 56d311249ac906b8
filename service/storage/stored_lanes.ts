import type { Budget } from "../../session/lanes/budget.ts";
import { DEFAULT_LANE, type LaneName } from "../../session/lanes/lane.ts";
import { type ChannelLanes, Lanes } from "../../session/lanes/lanes.ts";
import type { Receiver } from "../../session/lanes/receiver.ts";
import type { Sender } from "../../session/lanes/sender.ts";
import type { Journal, Recorded } from "./journal.ts";
import {
  LANES_RECORD,
  type LanesRecord,
  readPrefixed,
  readRecord,
  RECEIVER_PREFIX,
  type ReceiverRecord,
  type Records,
  SENDER_PREFIX,
  type SenderRecord,
} from "./records.ts";
import { StoredReceiver } from "./stored_receiver.ts";
import { StoredSender, type StoredSenderHost } from "./stored_sender.ts";

/** The lanes of a session that has a store. */
export class StoredLanes extends Lanes implements Recorded, StoredSenderHost {
  declare readonly senders: Map<number, StoredSender>;
  declare readonly receivers: Map<number, StoredReceiver>;
  readonly journal: Journal;
  readonly spoolBytes: number;
  linked = false;
  #committedLane = 0;
  #restoring = false;

  constructor(budget: Budget, journal: Journal, spoolBytes: number) {
    super(budget);
    this.journal = journal;
    this.spoolBytes = spoolBytes;
  }

  /** The receivers that the application reads itself. */
  get channelReceivers(): StoredReceiver[] {
    return [...this.receivers.values()].filter(({ name }) => typeof name === "string");
  }

  /** Rebuilds the lanes from their records alone. Frames are read when they are needed. */
  restore(records: Records): this {
    const { lastOpened, lastHeardOf, stopped } = readRecord<LanesRecord>(records, LANES_RECORD)!;
    this.lastOpened = this.#committedLane = lastOpened;
    this.lastHeardOf = lastHeardOf;
    this.stopped = stopped;
    this.#restoring = true;
    // In the order of their numbers, which is the order that the peer must hear of them in.
    for (
      const [lane, record] of readPrefixed<SenderRecord>(records, SENDER_PREFIX).sort(([a], [b]) =>
        +a - +b
      )
    ) {
      const sender = this.addSender(Number(lane), record.name);
      sender.restore(record);
      const { name } = record;
      if (typeof name === "string") {
        this.channels.set(name, { name, sender, receiver: undefined, namedByPeer: false });
      }
    }
    for (const [lane, record] of readPrefixed<ReceiverRecord>(records, RECEIVER_PREFIX)) {
      const receiver = this.addReceiver(Number(lane), record.name);
      receiver.restore(record);
      if (typeof record.name === "number") this.streams++;
      if (typeof record.name !== "string") continue;
      this.channels.get(record.name)!.receiver = receiver;
      if (stopped) receiver.stop();
    }
    this.#restoring = false;
    this.main = this.channels.get("")!;
    for (const sender of this.senders.values()) this.acknowledged(sender);
    for (const receiver of this.receivers.values()) this.moved(receiver, true);
    return this;
  }

  /** What lossy lanes record depends on this, so it is set before a link is used. */
  setLinked(linked: boolean): void {
    this.linked = linked;
    for (const sender of this.senders.values()) if (sender.lossy) this.journal.touch(sender, false);
  }

  checkpoint(): () => void {
    const { lastOpened, lastHeardOf, stopped } = this;
    this.journal.record(LANES_RECORD, { lastOpened, lastHeardOf, stopped } satisfies LanesRecord);
    return () => {
      this.#committedLane = lastOpened;
      this.scheduler?.report();
    };
  }

  override stop(): void {
    for (const receiver of this.channelReceivers) receiver.finishTaken();
    super.stop();
    this.journal.touch(this, true);
  }

  override isCommitted(sender: Sender): boolean {
    return sender.lane <= this.#committedLane;
  }

  protected override finished(end: Sender | Receiver): ChannelLanes | undefined {
    const channel = super.finished(end);
    // A channel's two records go together. The default channel's stay, for its counts.
    const ends = channel
      ? [channel.sender, channel.receiver]
      : typeof end.name === "number"
      ? [end]
      : [];
    for (const done of ends as (StoredSender | StoredReceiver)[]) {
      done.forgotten = done.lane !== DEFAULT_LANE;
      this.journal.touch(done, false);
    }
    return channel;
  }

  protected override addSender(lane: number, name: LaneName): StoredSender {
    return this.#add(this.senders, new StoredSender(lane, name, this));
  }

  protected override addReceiver(lane: number, name: LaneName): StoredReceiver {
    return this.#add(this.receivers, new StoredReceiver(lane, name, this));
  }

  #add<End extends StoredSender | StoredReceiver>(ends: Map<number, End>, end: End): End {
    ends.set(end.lane, end);
    if (this.#restoring) return end;
    this.journal.touch(end, true);
    this.journal.touch(this, true);
    return end;
  }
}

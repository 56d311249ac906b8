import type { LanesLog } from "../../session/lanes/lanes.ts";
import type { SavedLanes, SavedReceiver, SavedSender } from "../../session/lanes/logs.ts";
import type { Receiver } from "../../session/lanes/receiver.ts";
import { Sender } from "../../session/lanes/sender.ts";
import type { Lifecycle } from "../../session/lifecycle.ts";
import type { Committer } from "./committer.ts";
import { InLog } from "./in_log.ts";
import type { Recorded } from "./journal.ts";
import { type LogContext, OutLog } from "./out_log.ts";
import { LANES_RECORD, readPrefixed, readRecord } from "./records.ts";
import { RECEIVER_PREFIX, SENDER_PREFIX } from "./records.ts";

/** Keeps the lanes of one session in the store. */
export class LaneLogs implements LanesLog, LogContext, Recorded {
  readonly life: Lifecycle;
  readonly committer: Committer;
  readonly spoolBytes: number;
  /** Whether an earlier process had begun to close the session. */
  readonly wasClosing: boolean;
  lastOpened = 0;

  /** Rebuilds the lanes if the key has any. `pages` has the frames that were read already, by log. */
  constructor(
    life: Lifecycle,
    committer: Committer,
    spoolBytes: number,
    pages?: Map<string, Uint8Array[][]>,
  ) {
    this.life = life;
    this.committer = committer;
    this.spoolBytes = spoolBytes;
    const { lanes } = life;
    const { records } = committer.claim;
    const saved = readRecord<SavedLanes>(records, LANES_RECORD);
    this.wasClosing = saved?.stopped ?? false;
    lanes.log = this;
    if (!saved) {
      lanes.start();
      return;
    }
    // In the order of their numbers, which is the order that the peer must hear of them in.
    const byLane = <T>(prefix: string): [number, T][] =>
      readPrefixed<T>(records, prefix).map(([lane, end]): [number, T] => [Number(lane), end])
        .sort(([a], [b]) => a - b);
    lanes.lastOpened = this.lastOpened = saved.lastOpened;
    lanes.lastHeardOf = saved.lastHeardOf;
    for (const [lane, record] of byLane<SavedSender>(SENDER_PREFIX)) {
      const sender = lanes.restoreSender(lane, record);
      const log = sender.log = new OutLog(sender, this);
      log.restore(record, pages?.get(log.name));
    }
    for (const [lane, record] of byLane<SavedReceiver>(RECEIVER_PREFIX)) {
      const receiver = lanes.restoreReceiver(lane, record);
      (receiver.log = new InLog(receiver, this)).restore(record);
    }
    for (const sender of lanes.senders.values()) lanes.acknowledged(sender);
    for (const receiver of lanes.receivers.values()) lanes.moved(receiver, true);
  }

  /** The logs of the lanes that the application reads itself. */
  get channelLogs(): InLog[] {
    const receivers = [...this.life.lanes.receivers.values()];
    return receivers.filter(({ kind }) => kind === "channel").map(({ log }) => log as InLog);
  }

  add(end: Sender | Receiver): void {
    const log = end instanceof Sender ? new OutLog(end, this) : new InLog(end, this);
    end.log = log;
    log.changed(true);
    this.committer.journal.touch(this, true);
  }

  remove(end: Sender | Receiver): void {
    const log = end.log as OutLog | InLog;
    log.forgotten = true;
    log.changed(false);
  }

  afterCommit(callback: () => void): void {
    this.committer.journal.afterCommit(callback);
  }

  assumeCommitted(): void {
    for (const receiver of this.life.lanes.receivers.values()) {
      const log = receiver.log as InLog;
      log.committed = log.positions();
    }
  }

  checkpoint(): () => void {
    const { closing: stopped, lanes: { lastOpened, lastHeardOf } } = this.life;
    const saved: SavedLanes = { lastOpened, lastHeardOf, stopped };
    this.committer.journal.record(LANES_RECORD, saved);
    return () => {
      this.lastOpened = lastOpened;
      // This wakes the link, which may now announce the new lanes.
      this.life.scheduler?.report();
    };
  }
}

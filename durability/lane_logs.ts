import { ALL_PAGES_BYTES, PAGE_BYTES } from "../server_limits.ts";
import type { LanesLog } from "../session/lanes/lanes.ts";
import type { Receiver } from "../session/lanes/receiver.ts";
import { Sender } from "../session/lanes/sender.ts";
import type { Lifecycle } from "../session/lifecycle.ts";
import type { Committer } from "./committer.ts";
import { InLog } from "./in_log.ts";
import type { Recorded } from "./journal.ts";
import { OutLog } from "./out_log.ts";
import type { SavedSession } from "./load.ts";
import { LANES_RECORD } from "./records.ts";
import { restoreReceiver, restoreSender, type SavedLanes } from "./saved_lanes.ts";

/** Keeps the lanes of one session in the store. */
export class LaneLogs implements LanesLog, Recorded {
  readonly life: Lifecycle;
  readonly committer: Committer;
  /** How much the session may hold in the store while it has no link. */
  readonly spoolBytes: number;
  lastOpened = 0;
  /** Present once the loops are paused. It hears whenever one may have stopped working. */
  onLoopRested: (() => void) | undefined;
  #isRestoring = false;

  constructor(life: Lifecycle, committer: Committer, spoolBytes: number) {
    this.life = life;
    this.committer = committer;
    this.spoolBytes = spoolBytes;
    life.lanes.log = this;
  }

  restore({ lanes: { lastOpened, lastHeardOf }, senders, receivers }: SavedSession): void {
    const { lanes } = this.life;
    this.#isRestoring = true;
    lanes.lastOpened = this.lastOpened = lastOpened;
    lanes.lastHeardOf = lastHeardOf;
    for (const { lane, saved, pages } of senders) {
      const sender = lanes.addSender(lane, saved.name);
      restoreSender(sender, saved);
      const log = sender.log = new OutLog(sender, this);
      for (const page of pages) log.load(page);
    }
    for (const [lane, saved] of receivers) {
      const receiver = lanes.addReceiver(lane, saved.name);
      restoreReceiver(receiver, saved);
      receiver.log = new InLog(receiver, this);
    }
    this.#isRestoring = false;
    for (const sender of lanes.senders.values()) lanes.acknowledged(sender);
    for (const receiver of lanes.receivers.values()) lanes.moved(receiver, true);
  }

  /** The logs of the lanes that the application reads itself. */
  get channelLogs(): InLog[] {
    const receivers = [...this.life.lanes.receivers.values()];
    return receivers.filter(({ kind }) => kind === "channel").map(({ log }) => log as InLog);
  }

  /** Every lane may have a page in memory, so the more lanes there are, the smaller it is. */
  get pageBytes(): number {
    return Math.min(PAGE_BYTES, Math.ceil(ALL_PAGES_BYTES / this.life.lanes.senders.size));
  }

  /** How much of what the lanes count is not in memory. */
  get bytesInStoreOnly(): number {
    const { senders, receivers } = this.life.lanes;
    const logs = [...senders.values(), ...receivers.values()].map(({ log }) =>
      log as OutLog | InLog
    );
    const total = logs.reduce((sum, log) => sum + log.bytesInStoreOnly, 0);
    return total - this.committer.journal.uncommittedBytes;
  }

  /** Gives the loops no more messages, and resolves once they are done with those that they have. */
  pauseLoops(): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>();
    const working = this.channelLogs;
    this.onLoopRested = () => {
      while (working.at(-1)?.isWorking === false) working.pop();
      if (working.length === 0) resolve();
    };
    this.onLoopRested();
    return promise;
  }

  add(end: Sender | Receiver): void {
    if (this.#isRestoring) return;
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
      this.life.lanes.announce();
    };
  }
}

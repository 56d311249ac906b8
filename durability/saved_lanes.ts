/** The records of a session's lanes, and how the ends of lanes are saved to them and restored. */
import { Broadcasts } from "../session/lanes/broadcasts.ts";
import { Dropper, type Gap } from "../session/lanes/dropper.ts";
import type { LaneName } from "../session/lanes/lane.ts";
import type { Receiver } from "../session/lanes/receiver.ts";
import type { Sender } from "../session/lanes/sender.ts";

/** These three are part of the stores' format. */
export interface SavedLanes {
  lastOpened: number;
  lastHeardOf: number;
  /** Whether this side is closing. */
  stopped: boolean;
}

export interface SavedSender {
  name: LaneName;
  position: number;
  offset: number;
  acknowledged: number;
  exposedOffset: number;
  buffered: number;
  largest: number;
  lossy: boolean;
  dropped: number;
  gaps: Gap[];
  /** The runs of unacknowledged messages that are broadcasts, if there are any. */
  broadcasts?: Gap[];
  ended: boolean;
  finished: boolean;
}

export interface SavedReceiver {
  name: LaneName;
  received: number;
  arrived: number;
  nextFirst: number;
  missing: number;
  largest?: number;
  endArrived: boolean;
  broken: boolean;
  /** The messages that the application has finished with, and the dropped ones among them. */
  position: number;
  dropped: number;
  credit: number;
  unread: number;
}

export function saveSender(sender: Sender): SavedSender {
  sender.seal();
  const { name, acknowledged, buffered, largest, dropped, ended, finished } = sender;
  const { position, offset, lossy, exposedOffset } = sender;
  const broadcasts = sender.broadcasts?.after(acknowledged);
  return {
    ...{ name, acknowledged, buffered, largest, dropped, ended, finished },
    ...{ position, offset, lossy, exposedOffset, gaps: sender.dropper?.gaps ?? [] },
    ...broadcasts?.length && { broadcasts },
  };
}

/** The frames come later, from its log. */
export function restoreSender(sender: Sender, saved: SavedSender): void {
  const { name: _, buffered, lossy, gaps, broadcasts, ...positions } = saved;
  Object.assign(sender, positions, { exposed: saved.position });
  if (lossy) (sender.dropper = new Dropper(sender)).gaps = gaps;
  if (broadcasts) sender.broadcasts = new Broadcasts(broadcasts);
  sender.hold(buffered);
}

export function saveReceiver(receiver: Receiver): SavedReceiver {
  const { name, arrivals, position, dropped, credit, unreadBytes } = receiver;
  return { name, ...arrivals, position, dropped, credit, unread: unreadBytes };
}

/** The frames come later, from its log. */
export function restoreReceiver(receiver: Receiver, saved: SavedReceiver): void {
  const { name: _, position, dropped, credit, unread, ...arrivals } = saved;
  Object.assign(receiver.arrivals, arrivals);
  Object.assign(receiver, { position, dropped, credit });
  receiver.hold(unread);
  receiver.ended = receiver.finished;
}

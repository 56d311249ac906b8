/**
 * The optional part of a lane that keeps it in a store. A frame goes to the store before it goes to
 * the peer or the application, and only about a window of frames stays in memory.
 */
import type { DataHeader, RawFrame } from "../../codec/frame.ts";
import type { OutFrame } from "./out_frame.ts";
import type { Positions } from "./lane.ts";

export interface SenderLog {
  /** The commit that will hold a message accepted now, and the last that has succeeded. */
  readonly nextCommit: number;
  readonly lastCommit: number;
  /** Frames from this offset on have to wait for a commit before they are transmitted. */
  readonly sendableTo: number;
  readonly isInMemory: boolean;
  /** Whether the store takes more than a window, as it does for a client that has no link. */
  readonly spools: boolean;
  /** Whether the store has room for a message that memory has no room for. */
  admits(size: number): boolean;
  /** There is something new to commit. It is urgent if anyone waits for it. */
  changed(urgent: boolean): void;
  /** Takes a sealed frame. Returns whether it stays in memory, where it may only if it `fits`. */
  add(frame: OutFrame, fits: boolean): boolean;
  remove(from: number, to: number): void;
  /** Reads the next frames back into memory, if there are any. */
  loadMore(): void;
}

export interface ReceiverLog {
  /** Whether the messages that have not been taken are for the session's next owner. */
  readonly isPaused: boolean;
  /** Where the lane would stand after a restart, and so all that the peer may be told. */
  readonly committed: Positions;
  /** Whether it can still commit and read. */
  readonly isOpen: boolean;
  /** Takes a new frame, before which the lane stood at offset `previous`. */
  add(header: DataHeader, frame: RawFrame, previous: number): void;
  /** A loop has taken a message, has been left, or is done with all that it has taken. */
  took(): void;
  left(): void;
  finishAll(): void;
  /** Offers the unfinished messages again. */
  retake(): void;
  /** Marks the messages that have been taken as finished, up to any that the loop still has. */
  finishTaken(): void;
  loadMore(): void;
}

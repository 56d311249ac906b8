import { FrameType } from "../../codec/frame.ts";
import { lastOf, type OutFrame } from "./frame_writer.ts";
import type { KeptFrames } from "./kept_frames.ts";
import { dataTypeOf } from "./lane.ts";

/** A run of dropped messages: the first, and the last plus one. */
export type Gap = [number, number];

export function droppedIn(gaps: Gap[]): number {
  return gaps.reduce((sum, [first, last]) => sum + last - first, 0);
}

/** What a `Dropper` reads and counts of its sender. */
interface LossyLane {
  readonly position: number;
  readonly buffered: number;
  readonly copies: { drop(first: number, end: number): void } | undefined;
  dropped: number;
}

/** Makes room on a lossy lane, and remembers which messages that cost. */
export class Dropper {
  /** Those that the acknowledgements have not passed. */
  gaps: Gap[] = [];
  readonly #lane: LossyLane;
  readonly #kept: KeptFrames;
  readonly #free: (frame: OutFrame) => void;

  constructor(lane: LossyLane, kept: KeptFrames, free: (frame: OutFrame) => void) {
    this.#lane = lane;
    this.#kept = kept;
    this.#free = free;
  }

  /** Drops whole queued messages, oldest first, but never the newest. */
  shed(windowBytes: number): void {
    const kept = this.#kept;
    while (this.#lane.buffered > Math.max(windowBytes, kept.transmittedBytes + windowBytes / 2)) {
      const frame = kept.queued.oldest;
      if (!frame || lastOf(frame) >= this.#lane.position) return;
      if (dataTypeOf(frame) === FrameType.MORE) {
        // The start of this message has left, so the rest has to follow.
        kept.expose(frame);
        kept.resend.unshift(frame.offset);
      } else this.#drop(frame.first, lastOf(frame));
    }
  }

  acknowledge(position: number): void {
    while (this.gaps.length > 0 && this.gaps[0][0] < position) this.gaps.shift();
  }

  /** Drops the oldest queued frame, or all the frames of the oldest split message. */
  #drop(first: number, last: number): void {
    const { queued } = this.#kept;
    for (let frame; (frame = queued.oldest) && frame.first === first;) {
      queued.evict();
      this.#free(frame);
    }
    this.#lane.dropped += last - first;
    this.#lane.copies?.drop(first, last);
    const gap = this.gaps.at(-1);
    if (gap?.[1] === first) gap[1] = last;
    else this.gaps.push([first, last]);
  }
}

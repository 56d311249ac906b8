import { FrameType } from "../../codec/frame.ts";
import { lastOf } from "./out_frame.ts";
import { dataTypeOf } from "./lane.ts";
import type { Sender } from "./sender.ts";

/** A run of dropped messages: the first, and the last plus one. */
export type Gap = [number, number];

export function droppedIn(gaps: Gap[]): number {
  return gaps.reduce((sum, [first, last]) => sum + last - first, 0);
}

/** Makes room on a lossy lane, and remembers which messages that cost. */
export class Dropper {
  /** Those that the acknowledgements have not passed. */
  gaps: Gap[] = [];
  readonly #lane: Sender;

  constructor(lane: Sender) {
    this.#lane = lane;
  }

  /** Drops whole queued messages, oldest first, but never the newest. */
  shed(windowBytes: number): void {
    const frames = this.#lane.frames;
    while (this.#lane.buffered > Math.max(windowBytes, frames.transmittedBytes + windowBytes / 2)) {
      const frame = frames.queued.oldest;
      if (!frame || lastOf(frame) >= this.#lane.position) return;
      if (dataTypeOf(frame) === FrameType.MORE) {
        // The start of this message has left, so the rest has to follow.
        this.#lane.expose(frame);
        (frames.resend ??= []).unshift(frame.offset);
      } else this.#drop(frame.first, lastOf(frame));
    }
  }

  acknowledge(position: number): void {
    while (this.gaps.length > 0 && this.gaps[0][0] < position) this.gaps.shift();
  }

  /** Drops the oldest queued frame, or all the frames of the oldest split message. */
  #drop(first: number, last: number): void {
    const { queued } = this.#lane.frames;
    for (let frame; (frame = queued.oldest) && frame.first === first;) {
      queued.evict();
      this.#lane.free(frame);
    }
    this.#lane.dropped += last - first;
    this.#lane.copies?.owner.settle(this.#lane, first, last, false);
    const gap = this.gaps.at(-1);
    if (gap?.[1] === first) gap[1] = last;
    else this.gaps.push([first, last]);
  }
}

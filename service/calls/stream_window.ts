import { STREAM_WINDOW_BYTES } from "../../limits.ts";
import type { Sender } from "../../session/lanes/sender.ts";
import type { Lifecycle } from "../../session/lifecycle.ts";

/** Over 1, so that a window which holds its reader back grows. */
const GAIN = 3;

/**
 * Lets a stream run as far ahead as its reader takes in a few round trips. So a long link is kept
 * full, and a stream that has never been read fast stays cheap.
 */
export class StreamWindow {
  readonly #sender: Sender;
  readonly #life: Lifecycle;
  #since: number | undefined;
  #credit = 0;

  constructor(sender: Sender, life: Lifecycle) {
    this.#sender = sender;
    this.#life = life;
  }

  /** The reader may have got further. */
  update(): void {
    const sender = this.#sender;
    const read = sender.credit - this.#credit;
    if (read === 0) return;
    const { clock, roundTripMs = 0 } = this.#life;
    const now = clock.now();
    const elapsedMs = now - (this.#since ??= now);
    const inOneTrip = elapsedMs > roundTripMs ? read * roundTripMs / elapsedMs : read;
    const wanted = Math.max(STREAM_WINDOW_BYTES, Math.floor(GAIN * inOneTrip));
    const share = sender.share!;
    // Part of a round trip can show that the window is too small, but not that it is too large.
    if (elapsedMs < roundTripMs) share.windowBytes = Math.max(share.windowBytes, wanted);
    else {
      share.windowBytes = wanted;
      this.#since = now;
      this.#credit = sender.credit;
    }
  }
}

import { LEFT_MESSAGE_MS } from "../../limits.ts";
import type { Clock, Timer } from "../../session/clock.ts";
import type { Loop, LoopWatcher } from "../../session/lanes/logs.ts";
import type { Receiver } from "../../session/lanes/receiver.ts";
import { RESOLVED } from "../promises.ts";

/** Where the lane stood just before a message. */
export interface Mark {
  position: number;
  dropped: number;
}

interface Held extends Mark {
  /** Whether the loop's body has yet to start on it. */
  isFresh: boolean;
  timer: Timer | undefined;
}

/**
 * The messages of a stored channel that its loops are working on. A loop is done with its message
 * when it asks for the next. A loop that starts later is taken to follow on from the earlier ones.
 */
export class InHand implements LoopWatcher {
  readonly #receiver: Receiver;
  readonly #clock: Clock;
  /** Oldest first. */
  readonly #held = new Map<Loop, Held>();

  constructor(receiver: Receiver, clock: Clock) {
    this.#receiver = receiver;
    this.#clock = clock;
  }

  get oldest(): Mark | undefined {
    return this.#held.size === 0 ? undefined : this.#held.values().next().value;
  }

  asks(loop: Loop): void {
    if (loop.asked > 1) return this.#finish(loop);
    for (const [other, { isFresh }] of this.#held) if (!isFresh) this.#finish(other);
  }

  took(loop: Loop): void {
    const { position, dropped } = this.#receiver;
    const held = { position: position - 1, dropped, isFresh: loop.asked === 1, timer: undefined };
    // Loops that start together run side by side, even if the first finds a message at once.
    if (held.isFresh) RESOLVED.then(() => held.isFresh = false);
    this.#forget(loop);
    this.#held.set(loop, held);
  }

  /**
   * A throw and a `break` look the same from here. A throw soon shows, by failing `onSession`. After
   * a `break`, the message must not hold up the other loops for ever.
   */
  leaves(loop: Loop, othersWait: boolean): void {
    const held = this.#held.get(loop);
    if (!held || !(othersWait || this.#held.size > 1) || !this.#receiver.log!.isOpen) return;
    held.timer ??= this.#clock.after(LEFT_MESSAGE_MS, () => this.#finish(loop));
  }

  clear(): void {
    this.forgetAll();
    this.#receiver.log!.finishTaken();
  }

  /** Leaves them unfinished. */
  forgetAll(): void {
    for (const loop of this.#held.keys()) this.#forget(loop);
  }

  #finish(loop: Loop): void {
    this.#forget(loop);
    this.#receiver.log!.finishTaken();
  }

  #forget(loop: Loop): void {
    this.#held.get(loop)?.timer?.cancel();
    this.#held.delete(loop);
  }
}

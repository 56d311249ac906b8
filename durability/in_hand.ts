import type { LoopWatcher } from "../session/lanes/logs.ts";
import type { Receiver } from "../session/lanes/receiver.ts";
import type { LaneLogs } from "./lane_logs.ts";

/**
 * The message that a stored channel's loop is working on. It is finished when the next is asked for.
 * Leaving the loop does not finish it, since that may be a throw.
 */
export class InHand implements LoopWatcher {
  /** Where the lane stood just before it. */
  mark: { position: number; dropped: number } | undefined;
  isWorking = false;
  readonly #receiver: Receiver;
  readonly #context: LaneLogs;

  constructor(receiver: Receiver, context: LaneLogs) {
    this.#receiver = receiver;
    this.#context = context;
  }

  get isPaused(): boolean {
    return this.#context.onLoopRested !== undefined;
  }

  took(): void {
    const { position, dropped } = this.#receiver;
    this.mark = { position: position - 1, dropped };
    this.isWorking = true;
  }

  left(): void {
    this.isWorking = false;
    this.#context.onLoopRested?.();
  }

  clear(): void {
    this.forget();
    this.#receiver.log!.finishTaken();
  }

  /** Leaves it unfinished. */
  forget(): void {
    this.mark = undefined;
    this.left();
  }
}

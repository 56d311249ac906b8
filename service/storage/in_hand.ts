/**
 * The messages of a stored channel that its loops are working on. A loop is done with its message
 * when it asks for the next. Two cases cannot be told apart at once:
 *
 * - A loop is left, by a `break` or by a throw.
 * - A loop is overtaken: another starts while it has a message. It may be a worker that is still
 *   busy, or an iterator that was used once and dropped.
 *
 * While `onSession` runs, a throw may yet show, so such a message stays unfinished for a while.
 */
import { MAX_DOUBT_MS, MAX_LOOPS_IN_DOUBT, MIN_DOUBT_MS } from "../../limits.ts";
import type { Timer } from "../../session/clock.ts";
import type { Loop, LoopWatcher } from "../../session/lanes/logs.ts";
import type { Receiver } from "../../session/lanes/receiver.ts";
import { RESOLVED } from "../promises.ts";
import type { LogContext } from "./out_log.ts";

/** Where the lane stood just before a message. */
export interface Mark {
  position: number;
  dropped: number;
}

interface Held extends Mark {
  /** A loop is "starting" until its body has begun on its first message. */
  state: "starting" | "working" | "overtaken" | "left";
  timer: Timer | undefined;
}

export class InHand implements LoopWatcher {
  readonly #receiver: Receiver;
  readonly #context: LogContext;
  /** Oldest first. */
  readonly #held = new Map<Loop, Held>();

  constructor(receiver: Receiver, context: LogContext) {
    this.#receiver = receiver;
    this.#context = context;
  }

  get oldest(): Mark | undefined {
    return this.#held.size === 0 ? undefined : this.#held.values().next().value;
  }

  get isPaused(): boolean {
    return this.#context.onLoopRested !== undefined;
  }

  get isWorking(): boolean {
    return [...this.#held.values()].some(({ state }) => state !== "left");
  }

  asks(loop: Loop): void {
    if (loop.asked > 1) this.#finish(loop);
    else this.#overtakeAll();
    if (this.#held.size > 0 && this.#blocksSender) this.finishOvertaken();
  }

  took(loop: Loop): void {
    const { position, dropped } = this.#receiver;
    const state = loop.asked === 1 ? "starting" : "working";
    const held: Held = { position: position - 1, dropped, state, timer: undefined };
    // Loops that start together run side by side, even if the first finds a message at once.
    if (state === "starting") RESOLVED.then(() => held.state === state && (held.state = "working"));
    this.#forget(loop);
    this.#held.set(loop, held);
  }

  leaves(loop: Loop, othersWait: boolean): void {
    const held = this.#held.get(loop);
    if (!held) return;
    held.state = "left";
    this.#context.onLoopRested?.();
    if (othersWait || this.#held.size > 1) this.#finishLater(loop, held);
  }

  finishOvertaken(): void {
    for (const [loop, { state }] of this.#held) if (state === "overtaken") this.#finish(loop);
  }

  clear(): void {
    this.forgetAll();
    this.#receiver.log!.finishTaken();
  }

  /** Leaves them unfinished. */
  forgetAll(): void {
    for (const loop of this.#held.keys()) this.#forget(loop);
  }

  /** Whether everything has been taken, and what is unfinished may keep more from coming. */
  get #blocksSender(): boolean {
    const { windowBytes } = this.#context.life.lanes.budget.agreed;
    return !this.#receiver.hasUnread && this.#receiver.unreadBytes > windowBytes / 2;
  }

  #overtakeAll(): void {
    for (const [loop, held] of this.#held) {
      if (held.state === "starting") continue;
      const inDoubt = this.#context.handlerRuns && this.#held.size <= MAX_LOOPS_IN_DOUBT;
      if (held.state === "left" || !inDoubt) this.#finish(loop);
      else {
        held.state = "overtaken";
        this.#finishLater(loop, held);
      }
    }
  }

  #finishLater(loop: Loop, held: Held, waitedMs = MIN_DOUBT_MS): void {
    if (!this.#receiver.log!.isOpen) return;
    held.timer ??= this.#context.life.clock.after(MIN_DOUBT_MS, () => {
      held.timer = undefined;
      const inDoubt = this.#context.handlerRuns && waitedMs < MAX_DOUBT_MS && !this.#blocksSender;
      if (inDoubt) this.#finishLater(loop, held, waitedMs + MIN_DOUBT_MS);
      else this.#finish(loop);
    });
  }

  #finish(loop: Loop): void {
    this.#forget(loop);
    this.#receiver.log!.finishTaken();
  }

  #forget(loop: Loop): void {
    this.#held.get(loop)?.timer?.cancel();
    if (this.#held.delete(loop)) this.#context.onLoopRested?.();
  }
}

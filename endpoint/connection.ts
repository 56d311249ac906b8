import { copyTail, frameOf, FrameType, type RawFrame, typeOf } from "../codec/frame.ts";
import { FrameReader } from "../codec/frame_reader.ts";
import { LAST_READ_MS, LINGER_MS } from "../limits.ts";
import type { Port } from "../session/link/attachment.ts";
import type { Clock, Timer } from "../session/clock.ts";
import type { Lifecycle } from "../session/lifecycle.ts";
import type { PeerTerms } from "../session/handshake.ts";
import type { Wake } from "../session/link/scheduler.ts";
import type { Link } from "../transport/link.ts";
import { RESOLVED } from "./promises.ts";
import { WritePump } from "./write_pump.ts";

type Phase = "greeting" | "deciding" | "attached" | "lingering" | "closed";

/** Drives one link: through the handshake, for a session, and through the goodbye. */
export class Connection implements Port {
  readonly link: Link;
  readonly wake: Wake;
  readonly closed: Promise<unknown>;
  heardBye = false;
  cause: unknown;
  /** Whether this side has written its first frame. */
  hasSpoken = false;
  readonly #clock: Clock;
  readonly #pump: WritePump;
  #phase: Phase = "greeting";
  #onGreeting: ((frame: RawFrame | undefined) => void) | undefined;
  #decided: (() => void) | undefined;
  #life: Lifecycle | undefined;
  #farewellWritten = false;
  #timer: Timer | undefined;

  constructor(link: Link, clock: Clock) {
    this.link = link;
    this.#clock = clock;
    this.#pump = new WritePump(link, clock, (error) => this.#writeFailed(error));
    this.wake = this.#pump.wake;
    this.closed = this.#read();
  }

  get address(): string {
    return this.link.peer.address;
  }

  get isClosed(): boolean {
    return this.#phase === "closed";
  }

  /**
   * The peer's first frame, or `undefined` if the link closes before it. Call it at once. The link
   * keeps no hold on the result, which has the client's credentials.
   */
  greeting(): Promise<RawFrame | undefined> {
    return new Promise((resolve) =>
      this.isClosed ? resolve(undefined) : this.#onGreeting = resolve
    );
  }

  /** Writes this side's first frame. */
  greet(bytes: Uint8Array): void {
    this.hasSpoken = true;
    this.#pump.write(bytes);
  }

  /** Closes the link after `ms`, unless it has a session by then. */
  expire(ms: number, cause?: unknown): void {
    this.#timer?.cancel();
    if (!this.isClosed) this.#timer = this.#clock.after(ms, () => this.close(cause));
  }

  /** Writes a rejection, and hangs up. */
  reject(bytes: Uint8Array): void {
    this.hasSpoken = true;
    this.#pump.write(bytes, () => this.close());
  }

  /** Ends the handshake. The link must not be closed. */
  attach(life: Lifecycle, peer: PeerTerms): void {
    this.#timer?.cancel();
    this.#life = life;
    this.#enter("attached");
    life.attach(this, peer);
    if (this.#life) this.#pump.pullFrom(life.scheduler);
  }

  flush(): void {
    this.#pump.flush();
  }

  linger(): void {
    if (this.isClosed) return;
    this.#letGo();
    this.#enter("lingering");
    // Hanging up with unread input resets the link, which could take the farewell with it.
    this.expire(LINGER_MS);
  }

  finish(farewell: Uint8Array): void {
    if (this.isClosed) return;
    this.#pump.write(farewell, () => {
      this.#farewellWritten = true;
      if (this.heardBye) this.close();
    });
  }

  drop(cause?: unknown): void {
    this.#letGo();
    this.close(cause);
  }

  close(cause?: unknown): void {
    if (this.isClosed) return;
    const life = this.#life;
    this.cause = cause;
    this.#letGo();
    this.#enter("closed");
    this.#timer?.cancel();
    this.link.close();
    this.#greet(undefined);
    life?.detach(this);
  }

  /** A peer that has hung up may have said farewell first, so what has arrived is still read. */
  #writeFailed(error: unknown): void {
    if (this.#phase !== "attached") return this.close(error);
    this.cause = error;
    this.expire(LAST_READ_MS, error);
  }

  #greet(frame: RawFrame | undefined): void {
    this.#onGreeting?.(frame);
    this.#onGreeting = undefined;
  }

  #letGo(): void {
    this.#life = undefined;
    this.#pump.pullFrom(undefined);
  }

  #enter(phase: Phase): void {
    this.#phase = phase;
    this.#decided?.();
    this.#decided = undefined;
  }

  async #read(): Promise<unknown> {
    const reader = new FrameReader();
    const pump = this.#pump;
    let seenWrites = 0;
    try {
      while (!this.isClosed) {
        const length = await this.link.read(reader.space());
        if (length === null) break;
        const { writes } = pump;
        pump.answering = true;
        reader.filled(length);
        for (let early = this.#dispatch(reader); early; early = this.#dispatch(reader, early)) {
          await new Promise<void>((resolve) => this.#decided = resolve);
        }
        // Wait one microtask for the application to answer, and one for its answer to be written.
        await RESOLVED;
        await RESOLVED;
        this.#heard(pump.writes > writes, pump.writes > seenWrites);
        seenWrites = pump.writes;
      }
      this.close(this.cause);
    } catch (error) {
      this.close(error);
    }
    reader.release();
    return this.cause;
  }

  /** It is not part of the loop, whose variables would keep a session that has ended in memory. */
  #heard(answered: boolean, wrote: boolean): void {
    const attachment = this.#life?.attachment;
    // Reuse the time of the last write: reading the clock again is slow here.
    attachment?.heard(answered ? this.#pump.lastWriteAt : this.#clock.now(), wrote);
    if (this.link.needsReplies && !answered) attachment?.scheduler.report();
  }

  /** Handles the frames that have been read. Returns one that came before the handshake's end. */
  #dispatch(reader: FrameReader, held?: RawFrame): RawFrame | undefined {
    try {
      for (let frame = held ?? reader.next(); frame; frame = reader.next()) {
        switch (this.#phase) {
          case "greeting":
            this.#enter("deciding");
            this.#greet(frameOf(copyTail(frame, 0)));
            break;
          case "deciding":
            return frame;
          case "attached":
            if (typeOf(frame) === FrameType.BYE) this.heardBye = true;
            this.#life!.attachment!.receive(frame);
            break;
          case "lingering":
            if (typeOf(frame) === FrameType.BYE) this.heardBye = true;
            if (this.heardBye && this.#farewellWritten) this.close();
            break;
          case "closed":
            return;
        }
      }
    } catch (cause) {
      if (!this.#life) throw cause;
      this.#life.breakOff(cause);
    }
  }
}

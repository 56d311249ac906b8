import { copyTail, FrameType, type RawFrame, typeOf } from "../../codec/frame.ts";
import { FrameReader } from "../../codec/frame_reader.ts";
import { messageOf } from "../../errors.ts";
import { LINGER_MS } from "../../limits.ts";
import type { Port } from "../../session/link/attachment.ts";
import type { Clock, Timer } from "../../session/clock.ts";
import type { SessionCore } from "../../session/lifecycle.ts";
import type { Terms } from "../../session/handshake.ts";
import type { Wake } from "../../session/link/scheduler.ts";
import type { Link } from "../../transport/link.ts";
import { RESOLVED } from "../promises.ts";
import { WritePump } from "./write_pump.ts";

type Phase = "greeting" | "deciding" | "attached" | "lingering" | "closed";

/** Drives one link: through the handshake, for a session, and through the goodbye. */
export class Connection implements Port {
  readonly link: Link;
  readonly wake: Wake;
  /** Resolves, to the cause if there is one, once the link is closed and no read is pending. */
  readonly closed: Promise<unknown>;
  /** Whether the peer has said that the session is over for it. */
  heardBye = false;
  readonly #clock: Clock;
  readonly #pump: WritePump;
  #phase: Phase = "greeting";
  #onGreeting: ((frame: RawFrame | undefined) => void) | undefined;
  #decided: (() => void) | undefined;
  #core: SessionCore | undefined;
  #farewellWritten = false;
  #timer: Timer | undefined;
  #cause: unknown;

  constructor(link: Link, clock: Clock) {
    this.link = link;
    this.#clock = clock;
    this.#pump = new WritePump(link, clock, (error) => this.close(error));
    this.wake = this.#pump.wake;
    this.closed = this.#read();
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
    this.#pump.write(bytes);
  }

  /** Closes the link after `ms`, unless it has a session by then. */
  expire(ms: number, cause?: unknown): void {
    this.#timer?.cancel();
    if (!this.isClosed) this.#timer = this.#clock.after(ms, () => this.close(cause));
  }

  /** Writes a rejection, and hangs up. */
  reject(bytes: Uint8Array): void {
    this.#pump.write(bytes, () => this.close());
  }

  /** Ends the handshake. The link must not be closed. */
  attach(core: SessionCore, peer: Terms): void {
    this.#timer?.cancel();
    this.#core = core;
    this.#enter("attached");
    core.attach(this, peer);
    if (this.#core) this.#pump.pullFrom(core.link!.scheduler);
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
    const core = this.#core;
    this.#cause = cause;
    this.#letGo();
    this.#enter("closed");
    this.#timer?.cancel();
    this.link.close();
    this.#greet(undefined);
    core?.detach(this);
  }

  #greet(frame: RawFrame | undefined): void {
    this.#onGreeting?.(frame);
    this.#onGreeting = undefined;
  }

  #letGo(): void {
    this.#core = undefined;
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
        // One turn for the application to answer and one for the answer to leave, ahead of the rest.
        await RESOLVED;
        await RESOLVED;
        const attachment = this.#core?.link;
        const answered = pump.writes > writes;
        // An answer has just read the clock, which is dear on this path.
        attachment?.heard(
          answered ? pump.lastWriteAt : this.#clock.now(),
          pump.writes > seenWrites,
        );
        if (this.link.needsReplies && !answered) attachment?.scheduler.report();
        seenWrites = pump.writes;
      }
      this.close();
    } catch (error) {
      this.close(error);
    }
    reader.release();
    return this.#cause;
  }

  /** Handles the frames that have been read. Returns one that came before the handshake's end. */
  #dispatch(reader: FrameReader, held?: RawFrame): RawFrame | undefined {
    try {
      for (let frame = held ?? reader.next(); frame; frame = reader.next()) {
        switch (this.#phase) {
          case "greeting": {
            const bytes = copyTail(frame, 0);
            this.#enter("deciding");
            this.#greet({ bytes, start: 0, end: bytes.length });
            break;
          }
          case "deciding":
            return frame;
          case "attached":
            if (typeOf(frame) === FrameType.BYE) this.heardBye = true;
            this.#core!.link!.receive(frame);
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
      if (!this.#core) throw cause;
      this.#core.end({ reason: "protocol", message: messageOf(cause), cause });
    }
  }
}

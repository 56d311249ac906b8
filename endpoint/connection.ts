import { copyTail, frameOf, FrameType, type RawFrame, typeOf } from "../codec/frame.ts";
import { FrameReader } from "../codec/frame_reader.ts";
import { count, ProtocolError } from "../errors.ts";
import { FRAME_COST, LAST_READ_MS, LINGER_MS, MAX_EARLY_BYTES } from "../limits.ts";
import type { Clock, Timer } from "../session/clock.ts";
import type { PeerTerms } from "../session/handshake.ts";
import type { Port } from "../session/link/attachment.ts";
import * as Due from "../session/link/due.ts";
import type { Link, LinkOwner } from "../transport/link.ts";
import { Driver } from "./driver.ts";
import type { SessionHost } from "./session_host.ts";
import { WritePump } from "./write_pump.ts";

type Phase =
  /** It waits for the peer's first frame. */
  | "greeting"
  /** It has that frame, and waits to be given a session or turned away. */
  | "deciding"
  | "attached"
  /** It has no session any more, and waits to be given this side's last bytes. */
  | "lingering"
  /** It is writing those bytes. */
  | "leaving"
  /** It has written them, and waits for the peer's farewell. */
  | "left"
  | "closed";

/** Takes one link through the handshake, a session, and the goodbye. */
export class Connection extends WritePump implements Port, LinkOwner {
  /** Whether the peer has said that the session is over for it. */
  heardBye = false;
  /** Why it has closed, if it has and there is a cause. */
  cause: unknown;
  /** Whether this side has written its first frame. */
  hasSpoken = false;
  #phase: Phase = "greeting";
  #host: SessionHost | undefined;
  readonly #reader = new FrameReader();
  #onGreeting: ((frame: RawFrame | undefined) => void) | undefined;
  /** The frames that have come between the peer's first and the end of the handshake. */
  #early: { frames: RawFrame[]; bytes: number } | undefined;
  #timer: Timer | undefined;
  #hasRejected = false;
  /** Whether the link has called `ended`, which may be before or after `close`. */
  #hasEnded = false;
  #closed: PromiseWithResolvers<unknown> | undefined;
  readonly #onClosed: ((connection: Connection) => void) | undefined;

  constructor(link: Link, clock: Clock, onClosed?: (connection: Connection) => void) {
    super(link, Driver.of(clock));
    this.#onClosed = onClosed;
  }

  /** The other end. */
  get address(): string {
    return this.link.peer.address;
  }

  get isClosed(): boolean {
    return this.#phase === "closed";
  }

  /** Resolves, to the cause if there is one, once the link is closed and no read is pending. */
  get closed(): Promise<unknown> {
    if (this.isClosed && this.#hasEnded) return Promise.resolve(this.cause);
    return (this.#closed ??= Promise.withResolvers()).promise;
  }

  /**
   * Starts the link. A client passes its `hello`. Resolves to the peer's first frame, or to `undefined`
   * if the link closes first. The link keeps no hold on the result, which has the client's credentials.
   */
  greeting(hello?: Uint8Array): Promise<RawFrame | undefined> {
    return new Promise((resolve) => {
      this.#onGreeting = resolve;
      this.link.start(this);
      if (hello) this.greet(hello);
    });
  }

  /** Writes this side's first frame. That may close the link. */
  greet(bytes: Uint8Array): void {
    this.hasSpoken = true;
    if (!this.isClosed) this.write(bytes);
  }

  /** Closes the link after `ms`, unless it has a session by then. */
  expire(ms: number, cause?: unknown): void {
    this.#stopTimer();
    if (!this.isClosed) this.#timer = this.driver.clock.after(ms, () => this.close(cause));
  }

  /** Writes a rejection, and hangs up. */
  reject(bytes: Uint8Array): void {
    this.hasSpoken = this.#hasRejected = true;
    this.#early = undefined;
    if (this.#hasEnded) this.close(this.cause);
    else this.finish(bytes);
  }

  /** Ends the handshake. The link must not be closed. */
  attach(host: SessionHost, peer: PeerTerms): void {
    this.#stopTimer();
    host.life.dropLink("a newer link took its place");
    host.connection = this;
    this.#host = host;
    this.#phase = "attached";
    host.life.attach(this, peer);
    if (this.#host) this.scheduler = host.life.lanes.scheduler;
    this.#takeEarlyLater();
  }

  linger(): void {
    if (this.isClosed) return;
    this.#host = this.scheduler = undefined;
    this.#phase = "lingering";
    // Hanging up with unread input resets the link, which could take the farewell with it.
    this.expire(LINGER_MS);
    this.#takeEarlyLater();
  }

  finish(farewell: Uint8Array): void {
    if (this.isClosed) return;
    this.#phase = "leaving";
    this.write(farewell);
  }

  drop(cause?: unknown): void {
    this.#host = undefined;
    this.close(cause);
  }

  close(cause?: unknown): void {
    if (this.isClosed) return;
    const host = this.#host, hadEnded = this.#hasEnded;
    this.cause = cause;
    this.#host = this.scheduler = this.#early = undefined;
    this.#phase = "closed";
    this.#stopTimer();
    this.link.close();
    this.#resolveGreeting(undefined);
    if (host?.connection === this) host.inOwnContext(() => host.life.awaitLink());
    if (hadEnded) this.#settle();
  }

  received(bytes: Uint8Array, length: number): void {
    this.isAnswering = true;
    try {
      this.#reader.read(bytes, length, this);
      this.#host?.life.heard(this.driver.clock.now());
    } catch (cause) {
      this.#breakOff(cause);
    }
    if (this.link.needsReplies) this.scheduler?.signal(Due.RECEIPT);
  }

  /** Takes one frame from the reader. */
  take(frame: RawFrame): void {
    if (this.#early || this.#phase === "deciding") return this.#keepEarly(frame);
    if (this.#phase === "greeting") {
      this.#phase = "deciding";
      return this.#resolveGreeting(frameOf(copyTail(frame, 0)));
    }
    if (typeOf(frame) === FrameType.BYE) this.heardBye = true;
    try {
      if (this.#host) this.#host.life.attachment!.receive(frame);
      else if (this.heardBye && this.#phase === "left") this.close();
    } catch (cause) {
      this.#breakOff(cause);
    }
  }

  /** A peer that has hung up may have said farewell first, so what has arrived is still read. */
  override writeFailed(cause: unknown): void {
    if (!this.#host) return this.close(cause);
    this.cause = cause;
    this.expire(LAST_READ_MS, cause);
  }

  ended(cause?: unknown): void {
    this.#hasEnded = true;
    if (this.isClosed) return this.#settle();
    this.cause = cause ?? this.cause;
    if (!this.#early) this.close(this.cause);
  }

  protected override written(): void {
    if (this.#phase !== "leaving") return;
    this.#phase = "left";
    if (this.heardBye || this.#hasRejected) this.close();
  }

  #breakOff(cause: unknown): void {
    if (this.#host) this.#host.life.breakOff(cause);
    else this.close(cause);
  }

  #keepEarly(frame: RawFrame): void {
    const early = this.#early ??= { frames: [], bytes: 0 };
    // Until the handshake is over, only a client has spoken.
    const limit = MAX_EARLY_BYTES[this.hasSpoken ? "client" : "server"];
    early.frames.push(frameOf(copyTail(frame, 0)));
    if ((early.bytes += FRAME_COST + frame.end - frame.start) <= limit) return;
    throw new ProtocolError(`the peer sent over ${count(limit)} bytes before the handshake's end`);
  }

  /** Later, so that whoever ends the handshake can first hand the session to the application. */
  #takeEarlyLater(): void {
    if (!this.#early) return;
    queueMicrotask(() => {
      const early = this.#early?.frames ?? [];
      this.#early = undefined;
      for (const frame of early) this.take(frame);
      this.#host?.life.heard(this.driver.clock.now());
      if (this.#hasEnded) this.close(this.cause);
    });
  }

  #resolveGreeting(frame: RawFrame | undefined): void {
    this.#onGreeting?.(frame);
    this.#onGreeting = undefined;
  }

  #stopTimer(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  #settle(): void {
    this.#closed?.resolve(this.cause);
    this.#onClosed?.(this);
  }
}

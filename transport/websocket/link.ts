import { Slab } from "../../codec/slab.ts";
import { MAX_SLAB_BYTES } from "../../limits.ts";
import type { Link, Peer, Side } from "../link.ts";
import { encodeFrame, FrameDecoder, MAX_HEADER_BYTES, OPCODE } from "./frames.ts";

/** Status 1000. */
const NORMAL_CLOSURE = Uint8Array.of(0x03, 0xe8);

/** A frame is put together in one pooled slab. */
const MOST_BYTES = MAX_SLAB_BYTES - MAX_HEADER_BYTES;

/** A WebSocket on top of a TCP or TLS link. */
export class WebSocketLink implements Link {
  readonly peer: Peer;
  readonly needsReplies: boolean | undefined;
  readonly #socket: Link;
  readonly #side: Side;
  readonly #decoder: FrameDecoder;
  #opening: Promise<void> | undefined;
  /** Bytes that came in along with the HTTP exchange. */
  #early: Uint8Array | undefined;
  /** Settles when the frame that is being written is out. Frames must not interleave. */
  #writing: Promise<unknown> | undefined;

  /** Reads and writes wait for `handshake`, and fail if it does. */
  constructor(socket: Link, side: Side, handshake: Promise<Uint8Array>) {
    this.peer = socket.peer;
    this.needsReplies = socket.needsReplies;
    this.#socket = socket;
    this.#side = side;
    this.#decoder = new FrameDecoder(side);
    this.#opening = handshake.then((early) => {
      if (early.length > 0) this.#early = early;
      this.#opening = undefined;
    });
    this.#opening.catch(() => socket.close());
  }

  async read(into: Uint8Array): Promise<number | null> {
    if (this.#opening) await this.#opening;
    while (!this.#decoder.closed) {
      const length = this.#early
        ? this.#takeEarly(this.#early, into)
        : await this.#socket.read(into);
      if (length === null) break;
      const kept = this.#decoder.decode(into, length);
      this.#answerPing();
      if (kept > 0 || into.length === 0) return kept;
    }
    return null;
  }

  write(bytes: Uint8Array): Promise<number> {
    const earlier = this.#opening ?? this.#writing;
    if (earlier) return earlier.then(() => this.write(bytes));
    const payload = bytes.length > MOST_BYTES ? bytes.subarray(0, MOST_BYTES) : bytes;
    return this.#writing = this.#send(OPCODE.binary, payload);
  }

  close(): void {
    // A courtesy to browsers and proxies, which log an error otherwise. It goes now or never.
    if (!this.#opening && !this.#writing) this.#sendControl(OPCODE.close, NORMAL_CLOSURE);
    this.#socket.close();
  }

  #takeEarly(early: Uint8Array, into: Uint8Array): number {
    const length = Math.min(early.length, into.length);
    into.set(early.subarray(0, length));
    this.#early = length < early.length ? early.subarray(length) : undefined;
    return length;
  }

  /** Only the latest ping is answered, so a flood of them queues nothing. */
  #answerPing(): void {
    const { ping } = this.#decoder;
    if (!ping || this.#writing) return;
    this.#decoder.ping = undefined;
    this.#sendControl(OPCODE.pong, ping);
  }

  #sendControl(opcode: number, payload: Uint8Array): void {
    this.#writing = this.#send(opcode, payload);
    // The next write meets the same failure.
    this.#writing.catch(() => {});
  }

  /** After a failure `#writing` stays rejected, since part of a frame may be out. */
  async #send(opcode: number, payload: Uint8Array): Promise<number> {
    const slab = Slab.take(MAX_HEADER_BYTES + payload.length);
    const end = encodeFrame(slab.bytes, opcode, payload, this.#side);
    // `writeAll` would add a promise to every write of a broadcast.
    for (let at = 0; at < end;) at += await this.#socket.write(slab.view(at, end));
    slab.release();
    this.#writing = undefined;
    this.#answerPing();
    return payload.length;
  }
}

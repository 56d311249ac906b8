import { Scratch } from "../../codec/scratch.ts";
import type { Chunk } from "../../codec/slab.ts";
import { MAX_WEBSOCKET_BYTES } from "../../limits.ts";
import { bytesOfHead } from "../http/head.ts";
import type { Link, LinkOwner, Peer, Side } from "../link.ts";
import { causeOfClose } from "./close_codes.ts";
import { encodeFrame, FrameDecoder, OPCODE } from "./frames.ts";

/** Status 1000. */
const NORMAL_CLOSURE = Uint8Array.of(0x03, 0xe8);

/** Reads the HTTP exchange. Once that is over, it returns the bytes that came after it. */
export type Opening = (bytes: Uint8Array) => Uint8Array | undefined;

/** A WebSocket on top of a TCP or TLS link. */
export class WebSocketLink implements Link, LinkOwner {
  readonly peer: Peer;
  readonly needsReplies: boolean | undefined;
  opening: Opening | undefined;
  /** Absent once it has been given up. */
  #socket: Link | undefined;
  readonly #side: Side;
  readonly #decoder: FrameDecoder;
  #owner: LinkOwner | undefined;
  #isWriting = false;
  /** A frame that came while a pong or an HTTP head was being written. */
  #next: Scratch | undefined;
  /** Once it reads no more: why, and whether its socket has ended too. */
  #end: { cause: unknown; isOver?: boolean } | undefined;

  constructor(socket: Link, side: Side) {
    this.peer = socket.peer;
    this.needsReplies = socket.needsReplies;
    this.#socket = socket;
    this.#side = side;
    this.#decoder = new FrameDecoder(side);
  }

  /** A client's link has one owner for the HTTP exchange, and then another. */
  start(owner: LinkOwner): void {
    const isFirst = !this.#owner;
    this.#owner = owner;
    if (isFirst) this.#socket!.start(this);
    else if (this.#end?.isOver) owner.ended(this.#end.cause);
  }

  write({ slab, start, end }: Chunk): boolean {
    const out = new Scratch();
    this.#answerPing(out);
    // With room for their headers, it grows once and not for each frame.
    if (end - start > MAX_WEBSOCKET_BYTES) out.reserve(end - start + 128);
    for (let at = start; at < end; at += MAX_WEBSOCKET_BYTES) {
      const until = Math.min(end, at + MAX_WEBSOCKET_BYTES);
      encodeFrame(out, this.#side, OPCODE.binary, slab.bytes, at, until);
    }
    slab.release();
    if (!this.#isWriting) return this.#send(out);
    this.#next = out;
    return false;
  }

  /** Writes this side's part of the HTTP exchange. */
  writeHead(text: string): void {
    const out = new Scratch();
    out.put(bytesOfHead(text));
    this.#send(out);
  }

  /** Answers the request with an error, and then ends for this cause. */
  refuse(text: string, cause: Error): void {
    this.opening = () => undefined;
    this.#end = { cause };
    this.writeHead(text);
    if (!this.#isWriting) this.close();
  }

  fail(cause?: unknown): void {
    this.#end ??= { cause };
    this.close();
  }

  close(): void {
    // A courtesy to browsers and proxies, which log an error otherwise. It goes now or never.
    if (!this.opening && !this.#isWriting && !this.#end?.isOver) {
      const out = new Scratch();
      encodeFrame(out, this.#side, OPCODE.close, NORMAL_CLOSURE);
      this.#send(out);
    }
    this.#isWriting = true;
    this.#socket?.close();
  }

  /** The request is not for a WebSocket, and another owner will answer it. */
  giveUpSocket(): void {
    this.#socket = undefined;
    this.ended();
  }

  received(bytes: Uint8Array, length: number): void {
    if (this.#end) return;
    try {
      if (this.opening) {
        const rest = this.opening(bytes.subarray(0, length));
        if (!rest || this.#end) return;
        this.opening = undefined;
        [bytes, length] = [rest, rest.length];
      }
      length = this.#decoder.decode(bytes, length);
    } catch (cause) {
      return this.fail(cause);
    }
    if (length > 0) this.#owner!.received(bytes, length);
    if (this.#decoder.closed) this.fail(causeOfClose(this.#decoder.closeCode));
    else this.#sendPong();
  }

  drained(): void {
    const next = this.#next;
    this.#isWriting = false;
    this.#next = undefined;
    if (this.#end) return this.#socket!.close();
    if (!next || this.#send(next)) this.#owner!.drained();
    this.#sendPong();
  }

  writeFailed(cause: unknown): void {
    this.#owner!.writeFailed(cause);
  }

  ended(cause?: unknown): void {
    this.#end = { cause: this.#end ? this.#end.cause : cause, isOver: true };
    this.#owner!.ended(this.#end.cause);
  }

  #sendPong(): void {
    if (this.#isWriting || !this.#decoder.ping) return;
    const out = new Scratch();
    this.#answerPing(out);
    this.#send(out);
  }

  /** Only the latest ping is answered, so a flood of them queues nothing. */
  #answerPing(out: Scratch): void {
    const { ping } = this.#decoder;
    if (ping) encodeFrame(out, this.#side, OPCODE.pong, ping);
    this.#decoder.ping = undefined;
  }

  #send(out: Scratch): boolean {
    // A write that fails can close this link before it returns.
    this.#isWriting = true;
    this.#isWriting = !this.#socket!.write(out.toChunk());
    return !this.#isWriting;
  }
}

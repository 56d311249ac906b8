/** A link on the runtime's own `WebSocket`, for where there is no socket to be had. */
import type { Chunk } from "../../codec/slab.ts";
import { MAX_OUTBOX_BYTES, MAX_WEBSOCKET_BYTES, OUTBOX_POLL_MS } from "../../limits.ts";
import type { Link, LinkOwner, Peer } from "../link.ts";
import { causeOfClose } from "./close_codes.ts";

export class BuiltinWebSocketLink implements Link {
  readonly peer: Peer;
  readonly needsReplies: boolean;
  readonly #socket: WebSocket;
  #owner: LinkOwner | undefined;
  /** Present while the socket is congested. There is no event for its draining. */
  #poll: ReturnType<typeof setInterval> | undefined;

  /** A server's socket may still be connecting. Call `start` in the same turn. */
  constructor(socket: WebSocket, peer: Peer, needsReplies = false) {
    this.peer = peer;
    this.needsReplies = needsReplies;
    this.#socket = socket;
    socket.binaryType = "arraybuffer";
  }

  start(owner: LinkOwner): void {
    this.#owner = owner;
    this.#socket.onmessage = ({ data }) => {
      if (typeof data === "string") return this.#end(new Error("the peer sent a text message"));
      owner.received(new Uint8Array(data), data.byteLength);
      // This keeps a background tab at full speed when its timers are slowed.
      this.#checkDrained();
    };
    // A close event follows every error.
    this.#socket.onclose = ({ code }) => this.#end(causeOfClose(code));
  }

  write({ slab, start, end }: Chunk): boolean {
    const socket = this.#socket;
    if (socket.readyState !== WebSocket.OPEN) {
      this.#owner?.writeFailed(new Error("the WebSocket has closed"));
      return false;
    }
    for (let at = start; at < end; at += MAX_WEBSOCKET_BYTES) {
      const until = Math.min(end, at + MAX_WEBSOCKET_BYTES);
      socket.send(slab.view(at, until) as Uint8Array<ArrayBuffer>);
    }
    slab.release();
    if (socket.bufferedAmount < MAX_OUTBOX_BYTES) return true;
    this.#poll = setInterval(() => this.#checkDrained(), OUTBOX_POLL_MS);
    return false;
  }

  close(): void {
    this.#end(new Error("the link was closed"));
  }

  #checkDrained(): void {
    if (this.#poll === undefined || this.#socket.bufferedAmount >= MAX_OUTBOX_BYTES) return;
    clearInterval(this.#poll);
    this.#poll = undefined;
    this.#owner?.drained();
  }

  #end(cause?: unknown): void {
    const socket = this.#socket, owner = this.#owner;
    clearInterval(this.#poll);
    socket.onmessage = null;
    // Deno cannot close a server's socket before it opens.
    if (socket.readyState === WebSocket.OPEN) socket.close();
    else socket.onopen = () => socket.close();
    this.#owner = undefined;
    owner?.ended(cause);
  }
}

export function dialBuiltinWebSocket(url: URL, signal: AbortSignal): Promise<Link> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const socket = new WebSocket(url);
    const abort = () => {
      reject(signal.reason);
      socket.close();
    };
    signal.addEventListener("abort", abort);
    socket.onopen = () => {
      signal.removeEventListener("abort", abort);
      const secure = url.protocol === "wss:";
      const peer: Peer = { transport: secure ? "wss" : "ws", address: url.host };
      resolve(new BuiltinWebSocketLink(socket, peer, secure));
    };
    socket.onclose = () => {
      signal.removeEventListener("abort", abort);
      // Browsers keep the cause from scripts on purpose.
      reject(new Error("the WebSocket did not open (a browser's console shows why)"));
    };
  });
}

/** A link on the runtime's own `WebSocket`, for where there is no socket to be had. */
import { count } from "../../errors.ts";
import { FRAME_COST, MAX_INBOX_BYTES, MAX_OUTBOX_BYTES, OUTBOX_POLL_MS } from "../../limits.ts";
import type { Link, Peer } from "../link.ts";

export class BuiltinWebSocketLink implements Link {
  readonly peer: Peer;
  readonly needsReplies: boolean;
  readonly #socket: WebSocket;
  #inbox: Uint8Array[] = [];
  #inboxCost = 0;
  #failure: Error | undefined;
  #wakeReader: (() => void) | undefined;
  #wakeWriter: (() => void) | undefined;

  /** The socket may still be connecting. */
  constructor(socket: WebSocket, peer: Peer, needsReplies = false) {
    this.peer = peer;
    this.needsReplies = needsReplies;
    this.#socket = socket;
    socket.binaryType = "arraybuffer";
    socket.onmessage = ({ data }) => this.#receive(data);
    socket.onopen = () => this.#failure ? socket.close() : this.#wake();
    // A close event follows every error.
    socket.onclose = () => this.#wake();
  }

  async read(into: Uint8Array): Promise<number | null> {
    while (this.#inbox.length === 0) {
      if (this.#failure) throw this.#failure;
      if (this.#socket.readyState === WebSocket.CLOSED) return null;
      await new Promise<void>((resolve) => this.#wakeReader = resolve);
    }
    let filled = 0;
    let finished = 0;
    for (const message of this.#inbox) {
      const room = into.length - filled;
      if (message.length > room) {
        into.set(message.subarray(0, room), filled);
        this.#inbox[finished] = message.subarray(room);
        filled += room;
        break;
      }
      into.set(message, filled);
      filled += message.length;
      finished++;
    }
    this.#inbox.splice(0, finished);
    this.#inboxCost -= filled + finished * FRAME_COST;
    return filled;
  }

  async write(bytes: Uint8Array): Promise<number> {
    const socket = this.#socket;
    while (true) {
      if (this.#failure) throw this.#failure;
      if (socket.readyState > WebSocket.OPEN) throw new Error("the WebSocket has closed");
      if (socket.readyState === WebSocket.OPEN && socket.bufferedAmount < MAX_OUTBOX_BYTES) break;
      // There is no event for a drained socket. Incoming messages wake the writer as well, which
      // keeps a background tab at full speed when its timers are slowed.
      const { promise, resolve } = Promise.withResolvers<void>();
      const poll = setTimeout(this.#wakeWriter = resolve, OUTBOX_POLL_MS);
      await promise;
      clearTimeout(poll);
    }
    socket.send(bytes as Uint8Array<ArrayBuffer>);
    return bytes.length;
  }

  close(): void {
    this.#fail(new Error("the link was closed"));
  }

  #receive(data: ArrayBuffer | string): void {
    if (typeof data === "string") return this.#fail(new Error("the peer sent a text message"));
    if (data.byteLength === 0) return;
    this.#inboxCost += data.byteLength + FRAME_COST;
    if (this.#inboxCost > MAX_INBOX_BYTES) {
      return this.#fail(new Error(`the peer sent over ${count(MAX_INBOX_BYTES)} unread bytes`));
    }
    this.#inbox.push(new Uint8Array(data));
    this.#wake();
  }

  #fail(failure: Error): void {
    this.#failure ??= failure;
    this.#inbox = [];
    this.#socket.onmessage = null;
    // Deno cannot close a server's socket before it opens, so `onopen` does that.
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.close();
    this.#wake();
  }

  #wake(): void {
    this.#wakeReader?.();
    this.#wakeWriter?.();
    this.#wakeReader = this.#wakeWriter = undefined;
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

import type { Chunk } from "../codec/slab.ts";
import type { Exchange } from "./http/exchange.ts";

/**
 * @internal
 * @ts-ignore: a program for browsers has no types of Node, and no use for this one. */
type Certificate = import("node:crypto").X509Certificate;

export type Side = "client" | "server";

/** A way to reach a `ws://` or `wss://` URL. */
export type WebTransport = "websocket" | "http";

/** Who is at the other end of a link, as far as the transport can tell. */
export interface Peer {
  /** The scheme of the URL that the link came through, or `"http"` or `"https"` with no WebSocket. */
  readonly transport: "tcp" | "tls" | "unix" | "ws" | "wss" | "http" | "https" | "memory";
  /** The remote `host:port`, the socket's path, or with `trustedProxies` what they say. */
  readonly address: string;
  /** On a server, the headers of the HTTP request that opened the link, such as its cookies. */
  readonly headers?: Headers;
  /** On a server, the URL of that request, with its query. The client chose all of it. */
  readonly url?: string;
  /** In `authenticate`, whether the client asks for a session that it has had a link to before. */
  readonly resuming?: boolean;
  /** The client's `X509Certificate`, if the server demanded one. Its authority has been checked. */
  readonly certificate?: Certificate;
}

/** A server of `node:http` or `node:https`. */
export interface HttpServer {
  /** Adds a listener. */
  // deno-lint-ignore no-explicit-any
  on(event: "upgrade", listener: (...args: any[]) => void): unknown;
  /** Removes one. */
  // deno-lint-ignore no-explicit-any
  off(event: "upgrade", listener: (...args: any[]) => void): unknown;
  /** Counts them. */
  listenerCount(event: "upgrade"): number;
}

/** One connection: an ordered stream of bytes each way, which may break at any byte. */
export interface Link {
  readonly peer: Peer;
  /**
   * Whether to follow every read with a write. Deno's own TLS servers leave Nagle's algorithm on,
   * so they hold a write back until TCP acknowledges the last one. That takes 40 ms, unless the
   * acknowledgement has a write to share.
   */
  readonly needsReplies?: boolean;
  /** What is known to be wrong with the certificate that this side showed. */
  readonly certificateFault?: string;
  /** Begins to read. A link on a socket can be given another owner this way. */
  start(owner: LinkOwner): void;
  /** Takes the chunk, and returns whether it can take another now. If not, wait for `drained`. */
  write(chunk: Chunk): boolean;
  /** It never throws, and may be called twice. `ended` follows. */
  close(): void;
}

/**
 * What a link tells whoever started it. None of these may throw. `writeFailed` and `ended` may be
 * called from inside the link's own methods.
 */
export interface LinkOwner {
  /** The first `length` bytes have arrived. They are the owner's until this returns. */
  received(bytes: Uint8Array, length: number): void;
  drained(): void;
  /** No write will succeed again, though more may still arrive. */
  writeFailed(cause: unknown): void;
  /** Nothing more will arrive, and no read is pending. A peer that hung up gives no cause. */
  ended(cause?: unknown): void;
}

/** Where a listener delivers. */
export interface Acceptor {
  link(link: Link): void;
  /** Answers a request of an HTTP link. */
  request?(exchange: Exchange): void;
  /** An HTTP server that it is attached to has closed. Returns whether its links will be closed. */
  entranceClosed?(): boolean;
  /** A failure that the listener carries on after. */
  error(error: unknown): void;
  /** A client was turned away, for a cause that no link will end with. */
  refused?(address: string, cause: string): void;
  /** Whether it is shutting down, and whether new links should go to other servers. */
  readonly shutdown?: { readonly hasBegun: boolean; readonly sendsElsewhere: boolean };
}

/** A dial was answered with HTTP 503. */
export class UnavailableError extends Error {}

export interface Listener {
  /** The URL that it listens on, with the real port. */
  readonly url: string;
  /** Stops accepting. Links that were accepted stay open. */
  close(): Promise<void>;
  /** Present with TLS. It applies to new links, or throws and changes nothing. */
  setTls?(tls: NonNullable<TransportOptions["tls"]>): void;
}

/** The options of `connect` and `serve` that transports read. */
export interface TransportOptions {
  tls?: { cert?: string; key?: string; caCerts?: string[]; clientCaCerts?: string[] };
  /** For the requests to a `ws://` or `wss://` URL. */
  headers?: Headers;
  transports?: readonly WebTransport[];
  trustedProxies?: number;
  origins?: string[];
  healthPath?: string;
}

/** One way of making links. Tests put a simulated network behind it. */
export interface Transport {
  /** Aborting `signal` rejects a pending dial, and does nothing to a link that was made. */
  dial(url: URL, options: TransportOptions, signal: AbortSignal): Promise<Link>;
  listen(url: URL, options: TransportOptions, acceptor: Acceptor): Promise<Listener>;
}

/** Closes a connection, which fails `opening`, if the signal aborts before that has finished. */
export async function abortable(
  opening: Promise<unknown>,
  connection: { close(): void },
  signal: AbortSignal,
): Promise<void> {
  const close = () => connection.close();
  if (signal.aborted) close();
  signal.addEventListener("abort", close);
  try {
    await opening;
    signal.throwIfAborted();
  } catch (error) {
    close();
    throw signal.aborted ? signal.reason : error;
  } finally {
    signal.removeEventListener("abort", close);
  }
}

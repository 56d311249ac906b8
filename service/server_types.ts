/** The public shape of a server. */
import type { Protocol } from "./protocol_types.ts";
import type { Session } from "./session_types.ts";

/** What `serve` resolves to. */
export interface Server<P extends Protocol = Protocol> extends AsyncDisposable {
  /** The first of `urls`, or `""` if it listens on nothing itself. */
  readonly url: string;
  /** Where it listens, with the real ports. */
  readonly urls: readonly string[];
  /** The sessions that have not ended, with or without a link. */
  readonly sessions: ReadonlySet<Session<P, "server">>;
  /** Answers a WebSocket request inside `Deno.serve`. `info` gives `authenticate` the address. */
  upgrade(request: Request, info?: { remoteAddr: Deno.Addr }): Response;
  /**
   * Takes no new sessions or calls, lets running calls finish, closes every session, and aborts
   * what is left after `timeoutMs` (default 10,000).
   */
  shutdown(options?: { timeoutMs?: number }): Promise<void>;
}

import type { Acceptor, Transport, TransportOptions } from "./link.ts";

/** All that differs from one JavaScript runtime to the next. `network.ts` picks the one in use. */
export interface Platform {
  /** By the scheme of their URLs, as in `"tcp:"`. */
  readonly transports: Record<string, Transport>;
  /** Calls back once the microtasks have run out. Unlike a timer, that adds no delay. */
  atEndOfTurn(callback: () => void): void;
  /** Calls back once the sockets have had their turn. It adds no delay either. */
  afterIo(callback: () => void): void;
  /** Answers a request to the runtime's own HTTP server, and gives the acceptor its link. */
  upgrade(request: Request, options: TransportOptions, to: Acceptor, remote?: object): Response;
}

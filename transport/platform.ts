import type { Acceptor, HttpServer, Transport, TransportOptions } from "./link.ts";

/** All that differs from one JavaScript runtime to the next. `this_platform.ts` picks the one in use. */
export interface Platform {
  /** By the scheme of their URLs, as in `"tcp:"`. */
  readonly transports: Record<string, Transport>;
  /** Calls back once the microtasks have run out. Unlike a timer, that adds no delay. */
  atEndOfTurn(callback: () => void): void;
  /** Calls back once the sockets have had their turn. It adds no delay either. */
  afterIo(callback: () => void): void;
  /** The async context of this moment, where the runtime has such a thing. */
  asyncContext?(): { runInAsyncScope(callback: () => void): void };
  /** Calls back whenever the network returns, until the function that this returns is called. */
  watchOnline?(callback: () => void): () => void;
  /** The limits of this process's heap and of all its memory, in bytes. Either may be `Infinity`. */
  memoryLimits?(): { heap: number; total: number };
  /** Present where there are files. `mayRead` never asks the user for a permission. */
  readonly files?: { mayRead(path: string): boolean; inodeOf(path: string): unknown };
  /** workerd lets no request use another's timers or sockets. */
  readonly keepsClientsApart?: boolean;
  /** Present in a browser's page. */
  readonly page?: Page;
  /** Gives the acceptor the links of one path, until the function that this returns is called. */
  attach(http: HttpServer, path: string, options: TransportOptions, to: Acceptor): () => void;
  /** Present where a `Request` can become a WebSocket. It gives the acceptor that link. */
  upgrade?(request: Request, options: TransportOptions, to: Acceptor, address: string): Response;
}

export interface Page {
  /**
   * Calls back when the page is left, for good or for the back/forward cache, until the function
   * that this returns is called.
   */
  watch(callback: (forGood: boolean) => void): () => void;
  /**
   * Replaces the notes on a topic that this tab keeps from page to page, and returns the new ones. A
   * page that is denied storage has none.
   */
  changeNotes<Note>(topic: string, change: (notes: Note[]) => Note[]): Note[];
}

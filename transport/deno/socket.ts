/** What the transports on Deno's sockets have in common. */
import { ACCEPT_RETRY_MS } from "../../limits.ts";
import type { Acceptor, Link, Listener, Peer } from "../link.ts";

export class SocketLink implements Link {
  readonly peer: Peer;
  readonly needsReplies: boolean;
  readonly #conn: Deno.Conn;

  constructor(conn: Deno.Conn, peer: Peer, needsReplies = false) {
    this.#conn = conn;
    this.peer = peer;
    this.needsReplies = needsReplies;
  }

  read(into: Uint8Array): Promise<number | null> {
    return this.#conn.read(into);
  }

  write(bytes: Uint8Array): Promise<number> {
    return this.#conn.write(bytes);
  }

  close(): void {
    this.#conn[Symbol.dispose]();
  }
}

/** Accepts connections until it is closed, whatever goes wrong with one of them. */
export function acceptLinks<Conn extends Deno.Conn>(
  url: string,
  listener: Deno.Listener<Conn>,
  toLink: (conn: Conn) => Link,
  acceptor: Acceptor,
): Listener {
  let open = true;
  const accepting = (async () => {
    while (open) {
      let conn: Conn | undefined;
      try {
        conn = await listener.accept();
        acceptor.link(toLink(conn));
      } catch (error) {
        // With a connection in hand, the cause is a client that has already left.
        if (conn) conn[Symbol.dispose]();
        else if (open) {
          acceptor.error(error);
          await new Promise((resolve) => setTimeout(resolve, ACCEPT_RETRY_MS));
        }
      }
    }
  })();
  return {
    url,
    close() {
      if (open) listener.close();
      open = false;
      return accepting;
    },
  };
}

/** A URL's host and port as Deno takes them: an IPv6 address loses its brackets. */
export function endpointOf(url: URL): { hostname: string; port: number } {
  // Only WebSocket URLs may be without a port, and the parser drops their default one.
  const port = Number(url.port || (url.protocol === "wss:" ? 443 : 80));
  return { hostname: url.hostname.replace(/^\[|\]$/g, ""), port };
}

export function boundUrl(url: URL, { port }: Deno.NetAddr): string {
  const bound = new URL(url);
  bound.port = String(port);
  return bound.href;
}

export function hostAndPort({ hostname, port }: Deno.NetAddr): string {
  return hostname.includes(":") ? `[${hostname}]:${port}` : `${hostname}:${port}`;
}

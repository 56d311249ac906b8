import { ACCEPT_RETRY_MS } from "../../limits.ts";
import type { Acceptor, Link, Listener } from "../link.ts";

const CLIENT_LEFT = ["NotConnected", "ConnectionAborted", "ConnectionReset"];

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
        else if (open && !CLIENT_LEFT.includes((error as Error).name)) {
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

import type { Link, Transport } from "../link.ts";
import { pathOf } from "../urls.ts";
import { SocketLink } from "../socket_link.ts";
import { acceptLinks } from "./listener.ts";

function toLink(conn: Deno.UnixConn, path: string): Link {
  return new SocketLink(conn, { transport: "unix", address: path });
}

export const unix: Transport = {
  async dial(url, _options, signal) {
    const path = pathOf(url);
    // A Unix socket connects or fails at once, so there is no wait to abort.
    const link = toLink(await Deno.connect({ transport: "unix", path }), path);
    if (signal.aborted) link.close();
    signal.throwIfAborted();
    return link;
  },

  async listen(url, _options, acceptor) {
    const path = pathOf(url);
    if (await isStale(path)) await Deno.remove(path);
    const listener = Deno.listen({ transport: "unix", path });
    return acceptLinks(url.href, listener, (conn) => toLink(conn, path), acceptor);
  },
};

/** Whether the path is a socket that a crashed server left behind. Nothing else may be removed. */
async function isStale(path: string): Promise<boolean> {
  try {
    if ((await Deno.lstat(path)).isSocket) {
      (await Deno.connect({ transport: "unix", path })).close();
    }
    return false;
  } catch (error) {
    return error instanceof Deno.errors.ConnectionRefused;
  }
}

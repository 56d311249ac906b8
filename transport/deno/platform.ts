import { REFUSAL_HEADERS, refusalOf } from "../http/refusal.ts";
import { clientAddress, rulesOf } from "../http/rules.ts";
import type { Acceptor, TransportOptions } from "../link.ts";
import { heapLimit, nodePlatform } from "../node/platform.ts";
import type { Platform } from "../platform.ts";
import { BuiltinWebSocketLink } from "../websocket/builtin.ts";
import { webSocketOver } from "../websocket/transport.ts";
import { tcp } from "./tcp.ts";
import { tls } from "./tls.ts";
import { unix } from "./unix.ts";

/**
 * Absent on any other runtime. WebSockets run on Deno's sockets and not on its `WebSocket`, which
 * buffers a message of any size before anyone can refuse it, and leaves Nagle's algorithm
 * on in clients, at 40 ms a stall.
 */
export function denoPlatform(): Platform | undefined {
  if (typeof Deno === "undefined") return;
  const node = nodePlatform();
  const transports = {
    ...node.transports,
    "tcp:": tcp,
    "tls:": tls,
    "unix:": unix,
    "ws:": webSocketOver(tcp),
    "wss:": webSocketOver(tls),
  };
  // Asking for the total needs a permission, and Deno sizes its heap to fit a container anyway.
  const memoryLimits = () => ({ heap: heapLimit(), total: Infinity });
  return { ...node, transports, memoryLimits, files: { mayRead, inodeOf }, upgrade };
}

function mayRead(path: string): boolean {
  return Deno.permissions.querySync({ name: "read", path }).state === "granted";
}

/** Each commit to SQLite asks for this, and `node:fs` takes three times as long here. */
function inodeOf(path: string): unknown {
  try {
    return Deno.statSync(path).ino;
  } catch (error) {
    if (!(error instanceof Deno.errors.NotFound)) throw error;
  }
}

function upgrade(
  request: Request,
  options: TransportOptions,
  acceptor: Acceptor,
  remote: string,
): Response {
  // Deno closes the request when it upgrades it.
  const headers = new Headers(request.headers);
  const url = request.url.replace(/^http/, "ws");
  const secure = url.startsWith("wss:");
  const rules = rulesOf(options, acceptor);
  const address = clientAddress(remote, headers, rules);
  const refusal = refusalOf(request, secure, rules);
  if (refusal) {
    acceptor.refused?.(address, `HTTP ${refusal.status}: ${refusal.cause}`);
    return new Response(refusal.text, { status: refusal.status, headers: REFUSAL_HEADERS });
  }
  const { socket, response } = Deno.upgradeWebSocket(request);
  acceptor.link(
    new BuiltinWebSocketLink(socket, { transport: secure ? "wss" : "ws", address, headers, url }),
  );
  return response;
}

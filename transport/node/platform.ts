import type { Platform } from "../platform.ts";
import { webSocketOver } from "../websocket/transport.ts";
import { attach } from "./attach.ts";
import { tcp, unix } from "./sockets.ts";
import { tls } from "./tls.ts";

/** Node and Bun. Deno takes from this what it lacks. */
export function nodePlatform(): Platform {
  return {
    transports: {
      "tcp:": tcp,
      "tls:": tls,
      "unix:": unix,
      "ws:": webSocketOver(tcp, "ws"),
      "wss:": webSocketOver(tls, "wss"),
    },
    atEndOfTurn: process.nextTick,
    // Deno has `setImmediate` from version 2.4.
    afterIo: globalThis.setImmediate ?? ((callback) => setTimeout(callback)),
    attach,
    upgrade() {
      throw new TypeError("upgrade works only inside Deno.serve; use attach with node:http");
    },
  };
}

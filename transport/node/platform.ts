import type { Platform } from "../platform.ts";
import { webSocketOver } from "../websocket/transport.ts";
import { attach } from "./attach.ts";
import * as modules from "./modules.ts";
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
    asyncContext: () => new (modules.asyncHooks().AsyncResource)("Holdfast"),
    memoryLimits: () => ({ heap: heapLimit(), total: memoryLimit() }),
    attach,
  };
}

export function heapLimit(): number {
  // Bun's heap has no limit of its own, and it gives a number that follows the heap's size.
  return process.versions.bun ? Infinity : modules.v8().getHeapStatistics().heap_size_limit;
}

/** That of its container, or else of its machine. */
function memoryLimit(): number {
  return Math.min(process.constrainedMemory() || Infinity, modules.os().totalmem());
}

import { memoryTransport } from "../memory.ts";
import type { Platform } from "../platform.ts";
import { webSocketOver } from "../websocket/transport.ts";
import { attach } from "./attach.ts";
import * as modules from "./modules.ts";
import { tcp, unix } from "./sockets.ts";
import { tls } from "./tls.ts";

/** Node and Bun. Deno takes from this what it lacks. */
export function nodePlatform(): Platform {
  // Deno has `setImmediate` from version 2.4.
  const afterIo: Platform["afterIo"] = globalThis.setImmediate ?? ((then) => setTimeout(then));
  return {
    transports: {
      "memory:": memoryTransport(afterIo),
      "tcp:": tcp,
      "tls:": tls,
      "unix:": unix,
      "ws:": webSocketOver(tcp),
      "wss:": webSocketOver(tls),
    },
    atEndOfTurn: process.nextTick,
    afterIo,
    asyncContext: () => new (modules.asyncHooks().AsyncResource)("Holdfast"),
    memoryLimits: () => ({ heap: heapLimit(), total: memoryLimit() }),
    files: {
      mayRead: () => true,
      inodeOf: (path) => modules.fs().statSync(path, { throwIfNoEntry: false })?.ino,
    },
    attach,
  };
}

export function heapLimit(): number {
  // Bun's heap has no limit of its own, and it gives a number that follows the heap's size.
  return process.versions.bun ? Infinity : modules.v8().getHeapStatistics().heap_size_limit;
}

/** The memory of the process's container, or else of its machine. */
function memoryLimit(): number {
  return Math.min(process.constrainedMemory() || Infinity, modules.os().totalmem());
}

/** A server with the default limits and an application that gives its users every chance to hurt it. */
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { getHeapStatistics } from "node:v8";
import { serve, type Server } from "../../mod.ts";
import { sqliteStore } from "../../store/sqlite.ts";
import { liveBytes } from "./live_bytes.ts";

const NEWS_EVERY_MS = 100;
const SLOW_METHOD_MS = 50;

let server: Server;
let folder: string | undefined;
let timer: ReturnType<typeof setInterval>;
let news = 0;
const seen = { errors: 0, heapBytes: 0, residentBytes: 0 };

export async function listen(hasStore: boolean, isLimited: boolean): Promise<string> {
  folder = hasStore ? mkdtempSync(`${tmpdir()}/holdfast-`) : undefined;
  server = await serve("tcp://127.0.0.1:0", {
    store: folder ? sqliteStore(`${folder}/server.db`, { survivePowerLoss: false }) : undefined,
    rateLimit: isLimited ? { messagesPerSecond: 100 } : undefined,
    authenticate: (user) => user,
    userOf: (user) => user as string,
    onError: () => void seen.errors++,
    onCallError() {},
    onLost() {},
    onUndelivered() {},
    methods: {
      join: (_, { session }) => server.group("news").add(session),
      mail: (input) => {
        const [user, value] = input as [string, unknown];
        return server.user(user).send(value, { channel: "mail" });
      },
      large: () => sleep(SLOW_METHOD_MS).then(() => new Uint8Array(2 ** 20).fill(1)),
      deaf: (input) => sleep(100 * SLOW_METHOD_MS).then(() => typeof input),
    },
    async onSession(session) {
      for await (const value of session) {
        if (typeof value !== "number") throw new TypeError("not a number");
        if (session.user !== "hostile") await session.send(value);
      }
    },
  });
  timer = setInterval(() => {
    server.group("news").send(news++, { channel: "news" });
    const { heapUsed, rss } = process.memoryUsage();
    seen.heapBytes = Math.max(seen.heapBytes, heapUsed);
    seen.residentBytes = Math.max(seen.residentBytes, rss);
  }, NEWS_EVERY_MS);
  return server.url;
}

/** Returns the number of the last broadcast, and what the server has been through. */
export async function stopNews() {
  clearInterval(timer);
  const heapLimit = getHeapStatistics().heap_size_limit;
  return { lastNews: news - 1, ...seen, heapLimit, liveBytes: await liveBytes() };
}

export async function stop(): Promise<void> {
  await server.shutdown({ timeoutMs: 0 });
  if (folder) rmSync(folder, { recursive: true });
}

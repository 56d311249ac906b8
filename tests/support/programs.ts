/** Runs examples and fixtures as real processes. */
import { fileURLToPath } from "node:url";
import { Running } from "./cli.ts";
import { freePort } from "./ports.ts";

/** `path` is relative to the project's root. */
export function program(path, args = [], options) {
  const file = fileURLToPath(new URL(`../../${path}`, import.meta.url));
  return new Running(Deno.execPath(), ["run", "-q", "-A", file, ...args.map(String)], options);
}

/** For a server that has to come back at the same address. */
export function unusedUrl() {
  return `tcp://127.0.0.1:${freePort()}`;
}

/** Numbers from 0 up to 1. */
export function seeded(seed) {
  return () => (seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0) / 2 ** 32;
}

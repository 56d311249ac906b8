import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { breakingChanges } from "./api_changes.ts";

const PINNED = readFileSync(new URL("../fixtures/v1/api.txt", import.meta.url), "utf8")
  .replaceAll("\r\n", "\n");

function changesAfter(from, to) {
  assert.ok(PINNED.includes(from), from);
  return breakingChanges(PINNED, PINNED.replace(from, to));
}

const ADDITIONS = {
  "an export": ["opaque Store", "opaque Store\nfunction feed(name: string): void"],
  "an entry point": ["# The command", "# @holdfast/holdfast/x\nopaque X\n\n# The command"],
  "a member": ["  readonly code:", "  readonly data: unknown\n  readonly code:"],
  "an overload": ["  suspend()", "  suspend(why: string): void\n  suspend()"],
  "an option": ["  windowBytes?", "  useToJSON?: boolean\n  windowBytes?"],
  "a handler": ["  windowBytes?", "  onEvent?(event: object): void\n  windowBytes?"],
  "a nested option": ["cert: string; key", "cert: string; clientCaCerts?: string[]; key"],
  "an option of a method": ["{ timeoutMs?", "{ force?: boolean; timeoutMs?"],
  "a first parameter": ["suspend()", "suspend(options?: { timeoutMs?: number })"],
  "a constructor's parameter": ["string | number)", "string | number, options?: Map<A, B>)"],
  "a function's parameter": ["inspectStore(path: string", "$&, each?: (a: A, b: B) => void"],
  "a flag": ["inspect --help", "inspect --all --help"],
  "a command": ["exit codes", "holdfast ping --help\nexit codes"],
  "an exit code": ['"usage":2', '"usage":2,"full":4'],
};

const BREAKS = {
  "a removed export": ["opaque Store\n", ""],
  "a renamed export": ["function telemetry", "function tracing"],
  "a renamed entry point": ["holdfast/otel", "holdfast/telemetry"],
  "a removed member": ["  suspend(): Promise<void>\n", ""],
  "a changed type": ["leaseMs?: number", "leaseMs?: string"],
  "a changed result": ["suspend(): Promise<void>", "suspend(): Promise<boolean>"],
  "a wider result": ["evict(): void", "evict(): void | number"],
  "a narrower union": [' | "suspended"', ""],
  "a changed parent": [
    "class RemoteError extends HoldfastError",
    "class RemoteError extends Error",
  ],
  "a member made read-only": ["  input: unknown", "  readonly input: unknown"],
  "an option made required": ["leaseMs?", "leaseMs"],
  "a new required option": ["  windowBytes?", "  useToJSON: boolean\n  windowBytes?"],
  "a new required nested option": ["cert: string; key", "ca: string; cert: string; key"],
  "a removed nested option": ["cert: string; key", "key"],
  "a new required parameter": ["suspend()", "suspend(options: { timeoutMs?: number })"],
  "a parameter put first": ["abort(reason?", "abort(code?: number, reason?"],
  "a parameter made required": ["abort(reason?", "abort(reason"],
  "a removed parameter": ["abort(reason?: unknown)", "abort()"],
  "a first constructor": [
    "class EncodeError extends HoldfastError",
    "$&\n  constructor(at: number)",
  ],
  "a changed unexported type": ['? "server" : "client"', '? "client" : "server"'],
  "a removed flag": [" --json", ""],
  "a flag that now takes a value": ["--json", "--json="],
  "a removed command": ["holdfast demo --help --version -V -h\n", ""],
  "a changed exit code": ['"usage":2', '"usage":22'],
};

Deno.test("the API may grow", () => {
  for (const [name, edit] of Object.entries(ADDITIONS)) {
    assert.deepEqual(changesAfter(...edit), [], name);
  }
});

Deno.test("nothing in the API may change or go", () => {
  for (const [name, edit] of Object.entries(BREAKS)) {
    assert.notDeepEqual(changesAfter(...edit), [], name);
  }
});

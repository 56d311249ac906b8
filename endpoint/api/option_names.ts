/** Refuses options that Holdfast does not have. A misspelt `authenticate` would leave a server open. */
import { kindOf } from "../../codec/realms.ts";
import { checkNumber, isPlainObject } from "./checks.ts";
import type { ConnectOptions, SessionOptions } from "./option_types.ts";

export const SESSION_OPTIONS: (keyof SessionOptions)[] = [
  "heartbeatMs",
  "resumeTimeoutMs",
  "closeTimeoutMs",
  "handshakeTimeoutMs",
  "windowBytes",
  "maxMessageBytes",
  "maxSessionBytes",
  "maxChannels",
  "maxCalls",
  "useToJSON",
  "signal",
  "beforeSend",
  "afterReceive",
  "methods",
  "middleware",
  "onError",
  "onCallError",
  "onEvent",
  "keepLostMs",
  "store",
  "onLost",
  "onRejected",
  "telemetry",
];

export const CONNECT_OPTIONS: (keyof ConnectOptions)[] = [
  ...SESSION_OPTIONS,
  "startOffline",
  "credentials",
  "onRefused",
  "name",
  "maxSpoolBytes",
  "tls",
  "headers",
  "transports",
];

/** Those of both sides, so that one object can serve both. */
export const TLS_OPTIONS = ["cert", "key", "caCerts", "clientCaCerts"];

const NOT_OPTIONS = ["Null", "Array", "AbortSignal", "Promise", "Map", "Set"];

/** For what sets up a client, server, store, feed or limit. */
export function checkConfiguration(what: string, options: unknown, known: readonly string[]): void {
  checkIsObject(what, options);
  for (const name of namesIn(options, known)) {
    if (known.includes(name)) continue;
    const nearest = known.reduce((a, b) => likeness(name, b) > likeness(name, a) ? b : a);
    throw new TypeError(
      `${what} has no option ${JSON.stringify(name)}; the nearest is "${nearest}"`,
    );
  }
}

/** The same, for options that are copied later. A copy would lose those that are inherited. */
export function plainOptions<Options extends object>(
  what: string,
  options: Options,
  known: readonly string[],
): Options {
  checkConfiguration(what, options, known);
  if (isPlainObject(options)) return options;
  return Object.fromEntries(known.map((name) => {
    const value: unknown = Reflect.get(options, name);
    return [name, typeof value === "function" ? value.bind(options) : value];
  })) as Options;
}

/** For one send, read or call. An instance may have more, as a method's `context` does. */
export function checkOptions(what: string, options: unknown, known: readonly string[]): void {
  if (isPlainObject(options)) checkConfiguration(what, options, known);
  else checkIsObject(what, options);
}

/** For `close` and `shutdown`. Either may be a listener, and then gets an event or a signal's name. */
export function timeoutOf(what: string, options?: { timeoutMs?: number }): number | undefined {
  if (isPlainObject(options)) checkConfiguration(what, options, ["timeoutMs"]);
  const timeoutMs = options?.timeoutMs;
  return timeoutMs === undefined ? undefined : checkNumber("timeoutMs", timeoutMs, 0);
}

/** A class may have methods of its own, so of those only the near misses count. */
function* namesIn(options: object | undefined, known: readonly string[]): Generator<string> {
  for (const name in options) yield name;
  if (!options || isPlainObject(options)) return;
  for (let at = Object.getPrototypeOf(options); at; at = Object.getPrototypeOf(at)) {
    for (const name of Object.getOwnPropertyNames(at)) {
      if (known.some((option) => likeness(name, option) > 0.45)) yield name;
    }
  }
}

/** A signal, a cursor or a name in the place of options would otherwise be ignored. */
function checkIsObject(what: string, options: unknown): asserts options is object | undefined {
  if (options === undefined) return;
  const kind = typeof options === "object" ? kindOf(options!) : typeof options;
  if (typeof options === "object" && !NOT_OPTIONS.includes(kind)) return;
  throw new TypeError(`${what} takes an object of options, not a value of type ${kind}`);
}

/** The share of their letters that two names have in the same order, in any case. */
function likeness(a: string, b: string): number {
  const letters = [...b.toLowerCase()];
  let shared = new Array<number>(letters.length + 1).fill(0);
  for (const letter of a.toLowerCase()) {
    const next = [0];
    letters.forEach((other, at) =>
      next.push(letter === other ? shared[at] + 1 : Math.max(next[at], shared[at + 1]))
    );
    shared = next;
  }
  return shared[letters.length] / (a.length + b.length);
}

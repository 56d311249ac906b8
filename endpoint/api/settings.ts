/** Checks options, and fills in their defaults. */
import { messageOf, SessionLostError } from "../../errors.ts";
import { DEFAULTS, MAX_CALLS, MAX_CHANNELS, MAX_OPTION_BYTES } from "../../limits.ts";
import { LOWERED_LIMITS, LOWERED_NAMES, type Terms } from "../../session/handshake.ts";
import { guard, handled } from "../promises.ts";
import { checkBoolean, checkNumber, isPlainObject } from "./checks.ts";
import type { Protocol, Side } from "./protocol_types.ts";
import type { SessionOptions } from "./option_types.ts";
import type { HoldfastEvent } from "./report_types.ts";
import type { Session } from "./session_types.ts";

type Hook = SessionOptions["beforeSend"];
type NumericOption =
  | Exclude<keyof Terms, typeof LOWERED_NAMES[number]>
  | "closeTimeoutMs"
  | "handshakeTimeoutMs";

const FIXED_LIMITS = { maxSessionBytes: Infinity, maxChannels: MAX_CHANNELS, maxCalls: MAX_CALLS };
const HANDLERS = [
  "beforeSend",
  "afterReceive",
  "onError",
  "onLost",
  "onRejected",
  "onRefused",
  "onCallError",
  "onEvent",
];

export type AnySession = Session<Protocol, Side>;

export interface Settings
  extends Omit<SessionOptions, NumericOption>, Record<NumericOption, number> {
  /** Calls `onError`, only once for one loss. Never throws. */
  report(error: unknown, session?: AnySession): void;
  /** Present if there is an `onEvent`, which it calls once Holdfast's own work has finished. */
  emit: ((event: HoldfastEvent) => void) | undefined;
}

/** Throws unless each of these options is a function or absent. */
export function checkFunctions(options: object, names: string[], prefix = ""): void {
  for (const name of names) {
    const value: unknown = Reflect.get(options, name);
    if (value !== undefined) checkFunction(prefix + name, value);
  }
}

function checkFunction(name: string, value: unknown): void {
  if (typeof value === "function") return;
  throw new TypeError(`${name} is of type ${typeof value}; it must be a function`);
}

/** A hook's promise has nobody to await it, so its rejection would end the process. */
function synchronous(name: string, hook: Hook): Hook {
  return hook && ((value, context) => {
    const result = hook(value, context);
    if (!(result instanceof Promise) || result === value) return result;
    handled(result);
    throw new TypeError(`${name} returned a promise; it must be synchronous`);
  });
}

/** The default `onError`. The stack of a loss would only show Holdfast's own code. */
function logError(error: unknown): void {
  if (!(error instanceof SessionLostError)) return console.error(error);
  const { name, message, cause } = error;
  if (cause === undefined || message.includes(messageOf(cause))) {
    console.error(`${name}: ${message}`);
  } else console.error(`${name}: ${message}; caused by`, cause);
}

export function settingsOf(options: SessionOptions): Settings {
  const read = (name: NumericOption, min: number, max?: number): number =>
    checkNumber(name, options[name] ?? DEFAULTS[name], min, max);
  const { methods = {}, middleware = [], onError = logError, onEvent } = options;
  checkFunctions(options, HANDLERS);
  if (!isPlainObject(methods)) {
    throw new TypeError(
      "methods must be a plain object: a peer may call only its own functions, never inherited ones",
    );
  }
  checkFunctions(methods, Object.keys(methods), "methods.");
  if (!Array.isArray(middleware)) throw new TypeError("middleware must be an array of functions");
  for (const [at, each] of middleware.entries()) checkFunction(`middleware ${at}`, each);
  if (options.store && typeof options.store.open !== "function") {
    throw new TypeError(
      "store must be the result of sqliteStore(), indexedDbStore(), await postgresStore() or " +
        "await valkeyStore()",
    );
  }
  const usualMs = options.store ? DEFAULTS.storedResumeTimeoutMs : DEFAULTS.resumeTimeoutMs;
  const { resumeTimeoutMs = usualMs } = options;
  const { useToJSON, keepLostMs, maxSessionBytes = Infinity } = options;
  for (const name of LOWERED_NAMES) {
    if (options[name] === undefined) continue;
    checkNumber(name, options[name], LOWERED_LIMITS[name], FIXED_LIMITS[name]);
  }
  if (keepLostMs !== undefined) checkNumber("keepLostMs", keepLostMs, 0);
  checkBoolean("useToJSON", useToJSON);
  // A window and one message have to fit in the session, with room left for its other lanes.
  const readSize = (name: NumericOption, share: number): number =>
    Math.floor(Math.min(read(name, 1, MAX_OPTION_BYTES), share * maxSessionBytes));
  // A handler often throws the loss that its session reports as well.
  const reportedLosses = new WeakSet<SessionLostError>();
  const report: Settings["report"] = (error, session) => {
    if (error instanceof SessionLostError) {
      if (reportedLosses.has(error)) return;
      reportedLosses.add(error);
    }
    guard(() => onError(error, session), (failure) => console.error(error, failure));
  };
  return {
    ...options,
    beforeSend: synchronous("beforeSend", options.beforeSend),
    afterReceive: synchronous("afterReceive", options.afterReceive),
    heartbeatMs: read("heartbeatMs", 1),
    resumeTimeoutMs: checkNumber("resumeTimeoutMs", resumeTimeoutMs, 0),
    closeTimeoutMs: read("closeTimeoutMs", 0),
    handshakeTimeoutMs: read("handshakeTimeoutMs", 1),
    windowBytes: readSize("windowBytes", 1 / 4),
    maxMessageBytes: readSize("maxMessageBytes", 1 / 2),
    report,
    emit: onEvent && ((event) => queueMicrotask(() => guard(() => onEvent(event), report))),
  };
}

/** From flags and the environment to the options of `connect` and `serve`. */
import { createHash, timingSafeEqual } from "node:crypto";
import { type ConnectOptions, RefusedError, type ServeOptions, type Store } from "../mod.ts";
import { sqliteStore } from "../store/sqlite.ts";
import { showUrl } from "../transport/urls.ts";
import { type Command, type Flags, storePath, usageError } from "./arguments.ts";
import { messageOf } from "./failure.ts";
import { readAuthority, readKeyPair } from "./pem_files.ts";
import { note } from "./terminal.ts";

export function clientOptions({ urls, flags }: Command): ConnectOptions {
  if (flags.ca && !urls.some(isSecure)) throw usageError("--ca needs a tls:// or wss:// URL");
  return {
    ...timing(flags),
    store: storeOf(flags),
    onError: report,
    // Each command tells of its own session's loss as it exits.
    onLost() {},
    startOffline: flags.wait,
    credentials: token(),
    tls: flags.ca && { caCerts: flags.ca.map(readAuthority) },
  };
}

export function serverOptions(command: Command): Omit<ServeOptions, "onSession"> {
  const expected = token();
  return {
    ...timing(command.flags),
    store: storeOf(command.flags),
    tls: serverCertificate(command),
    origins: command.flags.origin,
    ...expected !== undefined && { authenticate: tokenCheck(expected, command.flags) },
    onError: report,
  };
}

function tokenCheck(expected: string, { quiet }: Flags): ServeOptions["authenticate"] {
  // Digests have one length, so the comparison does not give away the token's.
  const digest = (text: string) => createHash("sha256").update(text).digest();
  return (credentials, peer) => {
    const given = typeof credentials === "string";
    if (given && timingSafeEqual(digest(credentials), digest(expected))) return true;
    const reason = given ? "wrong token" : "a token is required (set HOLDFAST_TOKEN)";
    if (!quiet) note(`refused ${peer.address}: ${reason}`);
    throw new RefusedError(reason);
  };
}

function report(error: unknown): void {
  note(`holdfast: ${messageOf(error)}`);
}

function storeOf({ store }: Flags): Store | undefined {
  return store === undefined ? undefined : sqliteStore(storePath("--store", store));
}

function serverCertificate({ urls, flags: { cert, key } }: Command): ServeOptions["tls"] {
  const secure = urls.find(isSecure);
  if (!secure) {
    // Ignoring them would leave the user believing that the link is encrypted.
    if (cert ?? key) throw usageError("--cert and --key need a tls:// or wss:// URL");
    return undefined;
  }
  if (!cert || !key) throw usageError(`${showUrl(secure)} needs --cert and --key`);
  return readKeyPair(cert, key);
}

function isSecure(url: string): boolean {
  return /^(tls|wss|https):/i.test(url);
}

function token(): string | undefined {
  // A token read from a file often brings its line ending along.
  const token = process.env.HOLDFAST_TOKEN?.trim();
  // A misspelt variable in a script must not open the server to everyone.
  if (token === "") throw usageError("HOLDFAST_TOKEN is empty; give it a value or unset it");
  return token;
}

function timing(flags: Flags): { heartbeatMs?: number; resumeTimeoutMs?: number } {
  const never = flags["resume-timeout"]?.toLowerCase() === "never";
  return {
    heartbeatMs: milliseconds(flags, "heartbeat"),
    resumeTimeoutMs: never ? Infinity : milliseconds(flags, "resume-timeout"),
  };
}

function milliseconds(flags: Flags, flag: "heartbeat" | "resume-timeout"): number | undefined {
  const text = flags[flag];
  if (text === undefined) return undefined;
  const ms = Math.round(Number(text) * 1000);
  if (ms > 0 && Number.isFinite(ms)) return ms;
  throw usageError(`--${flag} takes a positive number of seconds, not "${showUrl(text)}"`);
}

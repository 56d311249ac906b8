import { checkName, checkNumber } from "../endpoint/api/checks.ts";
import {
  checkConfiguration,
  CONNECT_OPTIONS,
  plainOptions,
  TLS_OPTIONS,
} from "../endpoint/api/option_names.ts";
import type { ConnectOptions, SessionOptions } from "../endpoint/api/option_types.ts";
import type { Protocol } from "../endpoint/api/protocol_types.ts";
import type { Session } from "../endpoint/api/session_types.ts";
import { settingsOf } from "../endpoint/api/settings.ts";
import { clientRuntime, type Runtime } from "../endpoint/runtime.ts";
import { SessionHost } from "../endpoint/session_host.ts";
import { messageOf } from "../errors.ts";
import { newTicket, writeHello } from "../session/handshake.ts";
import type { OpenStore } from "../store/store.ts";
import { WEB_TRANSPORTS } from "../transport/http/fallback.ts";
import { parseClientUrl } from "../transport/network.ts";
import { checkRuntime } from "../versions.ts";
import { Dialer, type Target } from "./dialer.ts";
import { toHeaders } from "./headers.ts";
import type { CallStore } from "./queue/call_queue.ts";
import { Refusals } from "./refusals.ts";

/** A store brings the code that uses it, so that a program with no store loads none of that. */
export interface ClientStore extends OpenStore {
  /** `signal` ends a wait for another tab. It closes the store if it fails. */
  holdName(target: Target, signal: AbortSignal | undefined): Promise<HeldName>;
}

/** A client's name in a store, and the sessions that it leads to. */
export interface HeldName {
  /** Those that were over when they came from the store. */
  readonly ended: SessionHost[];
  /** Present for `createClient`. */
  readonly calls: CallStore | undefined;
  /** The session that `connect` goes on with. The name is released when that is. */
  onlySession(): Promise<SessionHost>;
  /** A session that has not ended. It has taken over what lost ones handed back, unless refused. */
  nextSession(): Promise<SessionHost>;
  /** In a browser, sends what other tabs have left unsent, whenever this one has a server. */
  sendForClosedTabs(isConnected: () => boolean): void;
  /** Suspends its sessions, and closes the store. */
  release(): Promise<void>;
}

/**
 * Opens a session with the first of these URLs that answers, and resumes it over any of them.
 * Rejects with `ConnectError` if none answers, unless `startOffline` is set.
 */
export function connect<P extends Protocol = Protocol>(
  urls: string | URL | readonly (string | URL)[],
  options: ConnectOptions<P> = {},
): Promise<Session<P>> {
  return connectOn(clientRuntime(), urls, options as never) as Promise<Session<P>>;
}

export function targetOf(
  runtime: Runtime,
  urls: Parameters<typeof connect>[0],
  options: ConnectOptions,
): Target {
  checkRuntime();
  checkConfiguration("tls", options.tls || undefined, TLS_OPTIONS);
  const list = [urls].flat().map(parseClientUrl);
  const settings = settingsOf(options as SessionOptions);
  if (list.length === 0) throw new TypeError("the list of URLs to connect to is empty");
  const { credentials, store, name, maxSpoolBytes, transports = WEB_TRANSPORTS } = options;
  const known = WEB_TRANSPORTS.filter((way) =>
    Array.isArray(transports) && transports.includes(way)
  );
  if (known.length === 0 || known.length < transports.length) {
    throw new TypeError(
      `transports is ${JSON.stringify(transports)}; it must list "websocket", "http" or both`,
    );
  }
  if (store && name !== undefined) checkName(name, "client");
  if (store && maxSpoolBytes !== undefined) checkNumber("maxSpoolBytes", maxSpoolBytes, 0);
  // Credentials that can never be sent fail here, and not at every redial.
  if (typeof credentials !== "function") {
    const hello = { ...newTicket(runtime.random), resume: false, terms: settings, credentials };
    writeHello(hello, settings.useToJSON);
  }
  if (typeof options.headers !== "function") toHeaders(options.headers);
  options.signal?.throwIfAborted();
  return {
    ...runtime,
    urls: list,
    options,
    settings,
    refusals: new Refusals(options),
    ways: [...transports],
  };
}

export async function connectOn(
  runtime: Runtime,
  urls: Parameters<typeof connect>[0],
  options: ConnectOptions,
): Promise<Session> {
  options = plainOptions("connect", options, CONNECT_OPTIONS);
  const target = targetOf(runtime, urls, options);
  const host = options.store
    ? await (await holdName(target, options.signal)).onlySession()
    : new SessionHost(target, newTicket(runtime.random));
  const { life, loss, storage } = host;
  const dialer = new Dialer(host, target);
  const resumes = life.state === "reconnecting";
  try {
    if (!options.startOffline) await dialer.connectFirst();
    options.signal?.throwIfAborted();
  } catch (cause) {
    if (storage) await storage.suspend();
    else life.end({ reason: "aborted", message: messageOf(cause), cause });
    throw cause;
  }
  if (resumes && life.outcome && life.outcome.reason !== "suspended") {
    // The stored session turned out to be over. The next opening offers any messages that it left.
    await loss.closed;
    if (loss.error?.unacknowledged.length === 0) loss.handOver();
    await storage!.suspend();
    return await connectOn(runtime, urls, options);
  }
  loss.handOver();
  dialer.keepConnected();
  return host.session as Session;
}

export async function holdName(target: Target, signal: AbortSignal | undefined): Promise<HeldName> {
  return (await target.options.store!.open() as ClientStore).holdName(target, signal);
}

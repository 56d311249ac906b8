import { messageOf } from "../../errors.ts";
import { Budget } from "../../session/lanes/budget.ts";
import { SessionCore } from "../../session/lifecycle.ts";
import { newTicket, type Ticket, writeHello } from "../../session/handshake.ts";
import { Lanes } from "../../session/lanes/lanes.ts";
import type { Store } from "../../store/store.ts";
import { NamedClient } from "../storage/named_client.ts";
import { onAbort } from "../abort.ts";
import { Dialer } from "./dialer.ts";
import type { ConnectOptions, SessionOptions } from "../api/option_types.ts";
import type { Protocol } from "../api/protocol_types.ts";
import { realRuntime, type Runtime } from "../runtime.ts";
import { SessionHost } from "../host/session_host.ts";
import type { Session } from "../api/session_types.ts";
import { parseUrls, type Settings, settle } from "../api/settings.ts";

/**
 * Opens a session with the first of these URLs that answers, and resumes it over any of them.
 * Rejects with `ConnectError` if none answers, unless `startOffline` is set.
 */
export function connect<P extends Protocol = Protocol>(
  urls: string | URL | readonly (string | URL)[],
  options: ConnectOptions<P> = {},
): Promise<Session<P>> {
  return connectOn(realRuntime, urls, options as ConnectOptions) as Promise<Session<P>>;
}

/** Everything that a client needs to open sessions. */
export interface Target {
  urls: URL[];
  options: ConnectOptions;
  settings: Settings;
  runtime: Runtime;
}

export function targetOf(
  runtime: Runtime,
  urls: Parameters<typeof connect>[0],
  options: ConnectOptions,
): Target {
  const target = {
    urls: parseUrls(urls),
    options,
    settings: settle(options as SessionOptions),
    runtime,
  };
  if (target.urls.length === 0) throw new TypeError("the list of URLs to connect to is empty");
  const { credentials } = options;
  // Credentials that can never be sent fail here, and not at every redial.
  if (typeof credentials !== "function") {
    writeHello({
      ...newTicket(runtime.random),
      resume: false,
      terms: target.settings,
      credentials,
    });
  }
  options.signal?.throwIfAborted();
  return target;
}

export async function connectOn(
  runtime: Runtime,
  urls: Parameters<typeof connect>[0],
  options: ConnectOptions,
): Promise<Session> {
  const target = targetOf(runtime, urls, options);
  const { store } = options;
  const { host, dialer } = store ? await storedSession(store, target) : newSession(target);
  const resumes = host.core.state === "reconnecting";
  try {
    if (!options.startOffline) await dialer.connectFirst();
    options.signal?.throwIfAborted();
  } catch (cause) {
    // The application never got this session, so it is told of the failure and not of a loss.
    host.lossOffered = true;
    if (store) await host.suspend();
    else host.core.end({ reason: "aborted", message: messageOf(cause), cause });
    throw cause;
  }
  if (resumes && host.outcome && host.outcome.reason !== "suspended") {
    // The stored session turned out to be over. The next opening offers what is left of it.
    host.lossOffered = host.loss?.unacknowledged.length !== 0;
    await host.closed;
    await host.suspend();
    return await connectOn(runtime, urls, options);
  }
  dialer.keepConnected();
  return host.session as Session;
}

/** A session that has not been dialled yet. */
export function newSession(target: Target): { host: SessionHost; dialer: Dialer } {
  const { settings, runtime } = target;
  const ticket = newTicket(runtime.random);
  const core = new SessionCore(
    "client",
    new Lanes(new Budget(settings)).start(),
    runtime.clock,
    settings.closeTimeoutMs,
  );
  const host = new SessionHost(core, settings, ticket);
  return { host, dialer: dialerFor(host, ticket, target) };
}

async function storedSession(
  store: Store,
  target: Target,
): Promise<{ host: SessionHost; dialer: Dialer }> {
  const host = await NamedClient.open(store, target);
  return { host, dialer: dialerFor(host, host.record, target) };
}

function dialerFor(host: SessionHost, ticket: Ticket, { urls, options, runtime }: Target): Dialer {
  const dialer = new Dialer(host, ticket, urls, options, runtime);
  const { signal } = options;
  const stopListening = signal && !host.outcome
    ? onAbort(signal, (reason) => host.abort(reason))
    : undefined;
  host.onEnded = () => {
    stopListening?.();
    dialer.stop();
  };
  return dialer;
}

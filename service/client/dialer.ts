import { ConnectError, count, messageOf, ProtocolError } from "../../errors.ts";
import { FIRST_DIAL_TRIES, MIN_DIAL_MS, MISSED_HEARTBEATS } from "../../limits.ts";
import { Backoff } from "../../session/backoff.ts";
import { readAnswer, type Rejection, type Ticket, writeHello } from "../../session/handshake.ts";
import { Connection } from "../link/connection.ts";
import type { ConnectOptions } from "../api/option_types.ts";
import type { Runtime } from "../runtime.ts";
import type { SessionHost } from "../host/session_host.ts";

/** Why one attempt gave the session no link. */
interface Failure {
  url: URL;
  /** `"cut"` is a link that was made, and broke before the server answered. */
  reason: Rejection["reason"] | "cut" | "unreachable";
  message: string;
  cause?: unknown;
}

/** Keeps a client's session supplied with links until it ends. */
export class Dialer {
  readonly #host: SessionHost;
  readonly #ticket: Ticket;
  readonly #options: ConnectOptions;
  readonly #runtime: Runtime;
  readonly #backoff: Backoff;
  /** The one that worked last comes first. */
  readonly #urls: URL[];
  #timeouts = 0;
  /** Ends the current wait or attempt. */
  #interrupt: (() => void) | undefined;

  constructor(
    host: SessionHost,
    ticket: Ticket,
    urls: URL[],
    options: ConnectOptions,
    runtime: Runtime,
  ) {
    this.#host = host;
    this.#ticket = ticket;
    this.#urls = [...urls];
    this.#options = options;
    this.#runtime = runtime;
    this.#backoff = new Backoff(runtime.random);
  }

  /** Called when the session has ended. */
  stop(): void {
    this.#interrupt?.();
  }

  /** Tries each URL, and throws `ConnectError` if that gives neither a link nor an ending. */
  async connectFirst(): Promise<void> {
    let failures = await this.#round();
    // The server may have opened the session already, and giving up would leave it there.
    for (
      let tries = 1;
      tries < FIRST_DIAL_TRIES && failures.some(({ reason }) => reason === "cut");
      tries++
    ) {
      await this.#wait(this.#backoff.next());
      failures = await this.#round();
    }
    if (failures.length === 0) return;
    const advice = mayPass(failures) ? " (pass startOffline to wait for the server)" : "";
    const causes = failures.map(({ url, message }) => `${nameOf(url)}: ${message}`).join(
      "; nor to ",
    );
    throw new ConnectError(`cannot connect to ${causes}${advice}`, {
      cause: failures.at(-1)!.cause,
    });
  }

  /** Never rejects. */
  async keepConnected(firstDelayMs: number = 0): Promise<void> {
    const host = this.#host;
    await this.#wait(firstDelayMs);
    // The link may be gone again by the time that this looks, so the session's state cannot say.
    for (let linked = host.connection !== undefined; !host.outcome;) {
      if (linked) {
        const cause = await host.connection!.closed;
        if (host.outcome) return;
        host.lastLinkError = cause === undefined ? "the server hung up" : messageOf(cause);
        if (host.core.lastLinkWorked) this.#backoff.reset();
        await this.#wait(this.#backoff.next());
      }
      const failures = await this.#round();
      const last = failures.at(-1);
      linked = !last;
      if (last?.reason === "refused") host.core.end({ reason: "refused", message: last.message });
      if (last) await this.#wait(this.#backoff.next());
    }
  }

  #wait(ms: number): Promise<void> | undefined {
    if (ms === 0 || this.#host.outcome) return;
    return new Promise((resolve) => {
      const timer = this.#runtime.clock.after(ms, resolve);
      this.#interrupt = () => {
        timer.cancel();
        resolve();
      };
    });
  }

  /** Tries the URLs in turn. Returns no failures if one of them gave a link, or the session ended. */
  async #round(): Promise<Failure[]> {
    const failures: Failure[] = [];
    for (const url of this.#urls) {
      const failure = this.#host.outcome ? undefined : await this.#attempt(url);
      if (this.#host.outcome) return [];
      if (!failure) {
        this.#urls.push(...this.#urls.splice(0, this.#urls.indexOf(url)));
        return [];
      }
      this.#host.lastLinkError = `${nameOf(url)}: ${failure.message}`;
      failures.push(failure);
      if (failure.reason === "refused") return failures;
    }
    // Only now, since another server of the list might have known the session.
    const unknown = failures.find(({ reason }) => reason === "unknown-session");
    if (!unknown) return failures;
    this.#host.core.end({
      reason: "unknown-session",
      message: `${nameOf(unknown.url)}: ${unknown.message}`,
    });
    return [];
  }

  async #attempt(url: URL): Promise<Failure | undefined> {
    const { clock, transport } = this.#runtime;
    const host = this.#host;
    const { heartbeatMs, handshakeTimeoutMs } = host.settings;
    const patienceMs = Math.min(
      handshakeTimeoutMs,
      Math.max(MISSED_HEARTBEATS * heartbeatMs, MIN_DIAL_MS) * 2 ** this.#timeouts,
    );
    const controller = new AbortController();
    const { signal } = controller;
    const aborted = new Promise<never>((_, reject) => signal.onabort = () => reject(signal.reason));
    this.#interrupt = () => controller.abort();
    const timer = clock.after(patienceMs, () => {
      this.#timeouts++;
      controller.abort(new Error(`no answer in ${count(patienceMs)} ms; is it a Holdfast server?`));
    });
    let connection: Connection | undefined;
    try {
      const hello = await Promise.race([this.#hello(), aborted]);
      connection = new Connection(await transport.dial(url, this.#options, signal), clock);
      connection.greet(hello);
      const greeting = await Promise.race([aborted, connection.greeting()]);
      if (!greeting) return await describeHangUp(url, connection);
      const answer = readAnswer(greeting);
      if ("reason" in answer) {
        const verb = answer.reason === "refused" ? "refused" : "says";
        return { url, reason: answer.reason, message: `the server ${verb}: ${answer.message}` };
      }
      await Promise.race([aborted, host.welcomed(answer)]);
      if (connection.isClosed) return await describeHangUp(url, connection);
      this.#timeouts = 0;
      const welcomed = connection;
      connection = undefined;
      this.#interrupt = undefined;
      host.attach(welcomed, answer);
    } catch (error) {
      const cause = signal.aborted ? signal.reason : error;
      return { url, reason: "unreachable", message: messageOf(cause), cause };
    } finally {
      timer.cancel();
      connection?.close();
      await connection?.closed;
    }
  }

  async #hello(): Promise<Uint8Array> {
    let { credentials } = this.#options;
    try {
      if (typeof credentials === "function") credentials = await credentials();
    } catch (cause) {
      throw new Error(`the credentials function threw: ${messageOf(cause)}`, { cause });
    }
    const { core, settings } = this.#host;
    return writeHello({
      ...this.#ticket,
      resume: core.state !== "connecting",
      terms: settings,
      credentials,
    });
  }
}

async function describeHangUp(url: URL, connection: Connection): Promise<Failure> {
  const cause = await connection.closed;
  if (cause instanceof ProtocolError) {
    return { url, reason: "unreachable", message: cause.message, cause };
  }
  const detail = cause === undefined ? "" : ` (${messageOf(cause)})`;
  return {
    url,
    reason: "cut",
    message: `it hung up without an answer${detail}; is it a Holdfast server?`,
    cause,
  };
}

/** Waiting cures neither a refusal, nor a wrong option, certificate or kind of server. */
function mayPass(failures: Failure[]): boolean {
  return failures.every(({ reason }) => reason !== "refused") &&
    failures.some(({ cause }) => !(cause instanceof ProtocolError || cause instanceof TypeError));
}

/** Leaves out a password or a query, which may be secret. */
function nameOf(url: URL): string {
  return `${url.protocol}//${url.host}${url.pathname}`;
}

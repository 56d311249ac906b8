import { ConnectError, count, messageOf, ProtocolError } from "../errors.ts";
import { FIRST_DIAL_TRIES, MIN_DIAL_MS, MISSED_HEARTBEATS } from "../limits.ts";
import { Backoff } from "../session/backoff.ts";
import { readAnswer, type Rejection, type Ticket, writeHello } from "../session/handshake.ts";
import type { Lifecycle } from "../session/lifecycle.ts";
import { WEB_TRANSPORTS } from "../transport/http/fallback.ts";
import { UnavailableError, type WebTransport } from "../transport/link.ts";
import { platform } from "../transport/this_platform.ts";
import { certificateDoubt } from "../transport/tls_errors.ts";
import { isSecure, showUrl } from "../transport/urls.ts";
import { FrameLimitError } from "../transport/websocket/close_codes.ts";
import { onAbort } from "../endpoint/abort.ts";
import type { ConnectOptions } from "../endpoint/api/option_types.ts";
import type { Endpoint, SessionHost } from "../endpoint/session_host.ts";
import { Connection } from "../endpoint/connection.ts";
import type { Runtime } from "../endpoint/runtime.ts";
import { toHeaders } from "./headers.ts";
import { isSameUser, OTHER_USER, type Refusals } from "./refusals.ts";
import { watchPage } from "./unloading.ts";

/** Everything that a client needs to open sessions. */
export interface Target extends Endpoint, Readonly<Runtime> {
  readonly urls: URL[];
  readonly options: ConnectOptions;
  readonly refusals: Refusals;
  /** The order for the next dial. A way whose link did not work goes last, until there is a link. */
  readonly ways: WebTransport[];
}

/** Why one attempt gave the session no link. */
interface Failure {
  url: URL;
  /**
   * `"cut"` is a link that was made, and broke before the server answered. `"slow"` is a dial that
   * was given up before `handshakeTimeoutMs`. `"leaving"` is a server that others take over from.
   */
  reason: Rejection["reason"] | "cut" | "slow" | "leaving" | "unreachable";
  message: string;
  cause?: unknown;
  /** For a refusal that other credentials may get past, the server's words. */
  denial?: string;
}

/** Keeps a client's session supplied with links until it ends. */
export class Dialer {
  readonly #host: SessionHost;
  readonly #life: Lifecycle;
  readonly #target: Target;
  readonly #backoff: Backoff;
  readonly #ownerWaitMs: number;
  /** The URL that worked last comes first. */
  readonly #urls: URL[];
  /** The server that gave the last link, and how long its handshake took. */
  #owner: { url: URL; handshakeMs: number } | undefined;
  #timeouts = 0;
  /** Ends the current wait or attempt. */
  #interrupt: (() => void) | undefined;
  /** Whether the round in progress has to start again. */
  #restartsRound = false;
  /** Ends a wait for `onRefused`. */
  #endPause: (() => void) | undefined;

  /** `ownerWaitMs` is how long it waits for its last server, when another does not know the session. */
  constructor(host: SessionHost, target: Target, ownerWaitMs: number = Infinity) {
    this.#host = host;
    this.#life = host.life;
    this.#target = target;
    this.#urls = [...target.urls];
    this.#backoff = new Backoff(target.random);
    this.#ownerWaitMs = ownerWaitMs;
    const { signal } = target.options;
    if (host.life.outcome) return;
    const stopListening = signal && onAbort(signal, (reason) => host.session.abort(reason));
    host.watch((_, transition) => {
      if (transition === "closing" || transition === "ended") this.#endPause?.();
      if (transition !== "ended") return;
      stopListening?.();
      this.#interrupt?.();
    });
  }

  /** Tries each URL, and throws `ConnectError` if that gives neither a link nor an ending. */
  async connectFirst(): Promise<void> {
    let failures = await this.#dial();
    for (let tries = 1;; tries++) {
      // After a cut the server may have opened the session, and giving up would leave it there.
      const isBrief = tries < FIRST_DIAL_TRIES &&
        failures.some(({ reason }) => reason === "cut" || reason === "leaving");
      const wasSlow = failures.some(({ reason }) => reason === "slow");
      if (!(isBrief || wasSlow) || failures.at(-1)!.reason === "refused") break;
      await this.#wait(this.#backoff.next());
      failures = await this.#dial();
    }
    if (failures.length === 0) return;
    const advice = mayPass(failures) ? " (pass startOffline to wait for the server)" : "";
    const each = failures.map(({ url, message }) => `${showUrl(url)}: ${message}`);
    const { cause } = failures.at(-1)!;
    throw new ConnectError(`cannot connect to ${each.join("; nor to ")}${advice}`, { cause });
  }

  /** Never rejects. */
  async keepConnected(firstDelayMs: number = 0): Promise<void> {
    const life = this.#life;
    const dialNow = this.#host.dialNow = (): void => {
      this.#backoff.reset();
      this.#restartsRound = true;
      this.#interrupt?.();
    };
    const stopWatching = platform.watchOnline?.(dialNow);
    if (platform.page && !life.outcome) {
      watchPage(platform.page, this.#host, this.#target.urls[0], (ticket) => this.#resume(ticket));
    }
    await this.#wait(firstDelayMs);
    if (this.#host.connection) await this.#outlastLink();
    while (!life.outcome) {
      const last = (await this.#dial()).at(-1);
      if (last?.reason === "refused") {
        life.end({ reason: "refused", message: last.message, cause: last.cause });
      }
      await (last ? this.#wait(this.#backoff.next()) : this.#outlastLink());
    }
    stopWatching?.();
  }

  /** Waits until the latest link has closed, and it is time to dial again. */
  async #outlastLink(): Promise<void> {
    const life = this.#life;
    const cause = await this.#host.connection?.closed;
    if (life.outcome) return;
    life.lastLinkError = cause === undefined ? "the server hung up" : messageOf(cause);
    if (cause instanceof FrameLimitError) this.#target.ways.reverse();
    if (life.lastLinkWorked) this.#backoff.reset();
    await this.#wait(this.#backoff.next());
  }

  #wait(ms: number): Promise<void> | undefined {
    if (ms === 0 || this.#life.outcome) return;
    return new Promise((resolve) => {
      const timer = this.#target.clock.after(ms, resolve);
      this.#interrupt = () => {
        timer.cancel();
        resolve();
      };
    });
  }

  /** Like a round, but it goes on through a refusal of credentials for as long as that may pass. */
  async #dial(): Promise<Failure[]> {
    const { refusals, urls: [url] } = this.#target;
    while (true) {
      const { pause } = refusals;
      const error = pause && await new Promise<Error | undefined>((resolve) => {
        this.#endPause = () => resolve(new Error("it was closed while onRefused was running"));
        if (this.#life.closing || this.#life.outcome) this.#endPause();
        pause.then(resolve);
      });
      if (error && !this.#life.outcome) {
        return [{
          url,
          reason: "refused",
          message: `the server refused: ${error.message}`,
          cause: error.cause,
        }];
      }
      const failures = await this.#round();
      const denial = failures.at(-1)?.denial;
      const { delayMs } = refusals;
      if (denial === undefined) return failures;
      if (!this.#retries) {
        refusals.count = 0;
        return failures;
      }
      // An `onRefused` that resolves at once must not make for a storm of dials.
      await this.#wait(delayMs ?? this.#backoff.next());
      if (delayMs !== undefined) refusals.count++;
      else if (!this.#life.outcome && this.#retries) refusals.askApplication(denial);
    }
  }

  /** Whether a refusal of credentials would be followed by another dial. */
  get #retries(): boolean {
    const { refusals, options } = this.#target;
    return refusals.delayMs !== undefined ||
      (options.onRefused !== undefined && !this.#life.closing);
  }

  /** Tries the URLs in turn. Returns no failures if one of them gave a link, or the session ended. */
  async #round(): Promise<Failure[]> {
    const failures: Failure[] = [];
    this.#restartsRound = false;
    for (const url of this.#urls) {
      const failure = this.#life.outcome ? undefined : await this.#attempt(url);
      if (this.#life.outcome) return [];
      if (!failure) {
        startWith(this.#urls, url);
        return [];
      }
      if (this.#restartsRound && failure.reason !== "refused") return await this.#round();
      this.#life.lastLinkError = `${showUrl(url)}: ${failure.message}`;
      this.#target.settings.emit?.({
        type: "link-refused",
        sessionId: this.#host.id,
        address: showUrl(url),
        cause: failure.message,
      });
      failures.push(failure);
      if (failure.reason === "refused") return failures;
    }
    const answer = this.#finalUnknown(failures);
    if (!answer) return failures;
    const message = `${showUrl(answer.url)}: ${answer.message}`;
    this.#life.end({ reason: "unknown-session", message });
    return [];
  }

  /**
   * The answer, if any, which shows that the session is gone. Servers that share no store know only
   * their own sessions, so that takes the word of the last owner, or of them all.
   */
  #finalUnknown(failures: Failure[]): Failure | undefined {
    const unknown = failures.filter(({ reason }) => reason === "unknown-session");
    const waitedMs = this.#target.clock.now() - this.#life.linkLostAt!;
    if (unknown.length === failures.length) return unknown[0];
    if (unknown.length > 0 && waitedMs >= this.#ownerWaitMs) {
      // The client's next session starts with the server that answers.
      startWith(this.#target.urls, unknown[0].url);
      return unknown[0];
    }
    return unknown.find(({ url }) => url === this.#owner?.url);
  }

  /**
   * A dial into a dead network must not hold up a resume or the next URL, so it gets not much longer
   * than the last handshake took. Each timeout doubles the margin.
   */
  get #patienceMs(): number {
    const { heartbeatMs, handshakeTimeoutMs } = this.#target.settings;
    if (this.#life.state === "connecting" && this.#urls.length === 1) return handshakeTimeoutMs;
    const marginMs = Math.max(MISSED_HEARTBEATS * heartbeatMs, MIN_DIAL_MS) * 2 ** this.#timeouts;
    return Math.min(handshakeTimeoutMs, marginMs + 2 * (this.#owner?.handshakeMs ?? 0));
  }

  async #attempt(url: URL): Promise<Failure | undefined> {
    const { clock, transport, options, settings, ways } = this.#target;
    const patienceMs = this.#patienceMs;
    const startedAt = clock.now();
    const controller = new AbortController();
    const { signal } = controller;
    const aborted = new Promise<never>((_, reject) => signal.onabort = () => reject(signal.reason));
    this.#interrupt = () => controller.abort();
    let ifLate = "the credentials function did not return in {time}";
    const timer = clock.after(patienceMs, () => {
      this.#timeouts++;
      // Some proxies agree to an upgrade, and then pass nothing on.
      if (connection) ways.reverse();
      controller.abort(new Error(ifLate.replace("{time}", `${count(patienceMs)} ms`)));
    });
    let connection: Connection | undefined;
    try {
      const hello = await Promise.race([this.#hello(), aborted]);
      ifLate = "the headers function did not return in {time}";
      const headers = toHeaders(await Promise.race([resultOf("headers", options), aborted]));
      ifLate = "no connection was made in {time}; is the host up, and is it a Holdfast server?";
      connection = new Connection(
        await transport.dial(url, { tls: options.tls, headers, transports: ways }, signal),
        clock,
      );
      ifLate = "no answer in {time}; is it a Holdfast server?";
      const greeting = await Promise.race([aborted, connection.greeting(hello)]);
      if (!greeting) return await describeHangUp(url, connection);
      const answer = readAnswer(greeting);
      if ("reason" in answer) {
        const verb = answer.reason === "refused" ? "refused" : "says";
        const leaves = answer.elsewhere && answer.reason === "unavailable";
        const reason = leaves ? "leaving" : answer.reason;
        const denial = reason === "refused" && !answer.final ? answer.message : undefined;
        return { url, reason, message: `the server ${verb}: ${answer.message}`, denial };
      }
      this.#target.refusals.count = 0;
      // An opening whose answer was lost has left a session of the same ID on that server.
      if (this.#life.state === "connecting") this.#host.origin = answer.origin;
      if (answer.origin && this.#host.origin && answer.origin !== this.#host.origin) {
        return { url, reason: "unknown-session", message: "the server has another opening of it" };
      }
      // A server checks a resume itself, but knows nothing of what a new session has inherited.
      if (this.#life.state === "connecting" && !isSameUser(this.#host.userTag, answer.user)) {
        this.#life.end({ reason: "refused", message: OTHER_USER });
        connection.linger();
        connection.finish(this.#life.farewell!);
        return void await connection.closed;
      }
      this.#host.userTag = answer.user ?? this.#host.userTag;
      ifLate = "the store did not commit the handshake in {time}";
      await Promise.race([aborted, this.#host.storage?.welcomed(answer)]);
      if (connection.isClosed) return await describeHangUp(url, connection);
      this.#timeouts = 0;
      Object.assign(ways, options.transports ?? WEB_TRANSPORTS);
      this.#owner = { url, handshakeMs: Math.round(clock.now() - startedAt) };
      const welcomed = connection;
      connection = undefined;
      this.#interrupt = undefined;
      welcomed.attach(this.#host, answer);
    } catch (error) {
      const cause = signal.aborted && (error as Error)?.cause !== signal.reason
        ? signal.reason
        : error;
      const slow = signal.aborted && patienceMs < settings.handshakeTimeoutMs;
      const reason = slow ? "slow" : cause instanceof UnavailableError ? "leaving" : "unreachable";
      return { url, reason, message: messageOf(cause), cause };
    } finally {
      timer.cancel();
      connection?.close();
      await connection?.closed;
    }
  }

  /** Asks the server that this session is on for another one. */
  async #resume(ticket: Ticket): Promise<Connection | undefined> {
    const { clock, transport, ways: transports } = this.#target;
    const hello = await this.#hello(ticket);
    const { signal } = new AbortController();
    const connection = new Connection(
      await transport.dial(this.#owner!.url, { transports }, signal),
      clock,
    );
    connection.expire(this.#host.settings.handshakeTimeoutMs);
    return await connection.greeting(hello) && connection;
  }

  async #hello({ id, secret }: Ticket = this.#host): Promise<Uint8Array> {
    const credentials = await resultOf("credentials", this.#target.options);
    const terms = this.#host.settings;
    const resume = this.#life.state !== "connecting";
    return writeHello(
      { id, secret, resume, terms, credentials, retries: this.#retries },
      terms.useToJSON,
    );
  }
}

/** The value of an option that may be a function. */
async function resultOf(
  name: "credentials" | "headers",
  options: ConnectOptions,
): Promise<unknown> {
  const option = options[name];
  try {
    return typeof option === "function" ? await option() : option;
  } catch (cause) {
    throw new Error(`the ${name} function threw: ${messageOf(cause)}`, { cause });
  }
}

function startWith(urls: URL[], first: URL): void {
  urls.push(...urls.splice(0, urls.indexOf(first)));
}

async function describeHangUp(url: URL, connection: Connection): Promise<Failure> {
  const cause = await connection.closed;
  if (cause instanceof ProtocolError) {
    return { url, reason: "unreachable", message: cause.message, cause };
  }
  const detail = cause === undefined ? "" : ` (${messageOf(cause)})`;
  const doubt = isSecure(url) ? `, and ${certificateDoubt(connection.link)}` : "";
  const message = `it hung up without an answer${detail}; is it a Holdfast server${doubt}?`;
  return { url, reason: "cut", message, cause };
}

/** Waiting cures neither a refusal, nor a wrong option, certificate or kind of server. */
function mayPass(failures: Failure[]): boolean {
  return failures.every(({ reason }) => reason !== "refused") &&
    failures.some(({ cause }) => !(cause instanceof ProtocolError || cause instanceof TypeError));
}

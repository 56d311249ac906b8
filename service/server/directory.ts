import { count } from "../../errors.ts";
import { DEFAULTS, LINGER_MS } from "../../limits.ts";
import { Budget, Usage } from "../../session/lanes/budget.ts";
import type { Clock } from "../../session/clock.ts";
import { type Outcome, SessionCore } from "../../session/lifecycle.ts";
import { Endings } from "./endings.ts";
import { type Hello, type Rejection, sameBytes, writeWelcome } from "../../session/handshake.ts";
import { Lanes } from "../../session/lanes/lanes.ts";
import type { Connection } from "../link/connection.ts";
import { encodeIdentity } from "./identity.ts";
import type { ServeOptions } from "../api/option_types.ts";
import type { Protocol } from "../api/protocol_types.ts";
import { pause } from "../runtime.ts";
import type { Server } from "../api/server_types.ts";
import { SessionHost } from "../host/session_host.ts";
import type { Session } from "../api/session_types.ts";
import { checkNumber, type Settings } from "../api/settings.ts";

/** What a client has to show to get a session back. */
export interface Lock {
  secret: Uint8Array;
  identity: Uint8Array;
}

export interface Entry extends Lock {
  host: SessionHost;
}

export const UNKNOWN_SESSION: Rejection = {
  reason: "unknown-session",
  message: "it does not know this session, so it has restarted or the session expired long ago",
};

/** A server's sessions: who gets a new one, who gets one back, and how past ones ended. */
export class Registry {
  readonly sessions: Set<Session<Protocol, "server">> = new Set();
  readonly entries: Map<string, Entry> = new Map();
  protected shuttingDown = false;
  readonly server: Server;
  /** Whether the server has begun to let go of sessions that a broadcast would then miss. */
  isClosing = false;
  /** Takes a session that has ended out of its groups. */
  onEnded: ((host: SessionHost) => Promise<void>) | undefined;
  protected readonly settings: Settings;
  protected readonly clock: Clock;
  protected readonly usage: Usage = new Usage();
  protected readonly onSession: ServeOptions["onSession"];
  readonly #maxSessions: number;
  readonly #maxBufferedBytes: number;
  readonly #endings: Endings;
  readonly #welcome: Uint8Array;
  #onConfirmed: ((id: string) => unknown) | undefined;

  constructor(server: Server, settings: Settings, options: ServeOptions, clock: Clock) {
    this.server = server;
    this.settings = settings;
    this.clock = clock;
    this.onSession = options.onSession;
    this.#maxSessions = checkNumber("maxSessions", options.maxSessions ?? DEFAULTS.maxSessions, 0);
    this.#maxBufferedBytes = checkNumber(
      "maxBufferedBytes",
      options.maxBufferedBytes ?? DEFAULTS.maxBufferedBytes,
      1,
    );
    this.#endings = new Endings(clock);
    this.#welcome = writeWelcome(settings);
  }

  get isFull(): boolean {
    return this.usage.bytes >= this.#maxBufferedBytes;
  }

  /** Takes no new sessions, and resolves when those that it has have closed. */
  async drain(): Promise<void> {
    this.shuttingDown = true;
    const hosts = Array.from(this.entries.values(), (entry) => entry.host);
    for (const host of hosts) {
      host.exchange.callee.declining = true;
      host.closeWhenIdle();
    }
    await Promise.all(hosts.map((host) => host.closed));
  }

  abortAll(message: string): void {
    for (const { host } of this.entries.values()) host.core.end({ reason: "aborted", message });
  }

  /** Resolves when the clients that were here lately know how their sessions ended, or `until`. */
  async confirmations(until: Promise<void>): Promise<void> {
    const { ids, ms } = this.#endings.awaited();
    if (ids.size === 0) return;
    const all = new Promise<void>((resolve) => {
      this.#onConfirmed = (id) => ids.delete(id) && ids.size === 0 && resolve();
    });
    await pause(this.clock, ms, Promise.race([all, until]));
  }

  /** The last step of a shutdown. */
  close(_deadline: Promise<void>): Promise<void> {
    return Promise.resolve();
  }

  /** Whether the client has the secret of a session that is here, or was. */
  knows({ id, secret }: Hello): boolean {
    const lock = this.entries.get(id) ?? this.#endings.get(id);
    return lock !== undefined && sameBytes(lock.secret, secret);
  }

  /** Turns a client away for good, which is the end of its session if it has one. */
  refuse(hello: Hello, message: string): Rejection {
    if (this.knows(hello)) {
      this.entries.get(hello.id)?.host.core.end({ reason: "refused", message });
    }
    return { reason: "refused", message };
  }

  /** Gives an authenticated client its session, or returns why not. */
  async admit(
    connection: Connection,
    hello: Hello,
    identity: unknown,
  ): Promise<Rejection | undefined> {
    const lock = { secret: hello.secret, identity: encodeIdentity(identity) };
    const known = this.entries.get(hello.id) ?? this.#endings.get(hello.id);
    const rejection = known ? this.checkLock(known, lock) : this.#checkNewcomer(hello);
    if (rejection) return rejection;
    if (known && "farewell" in known) return this.tellEnding(connection, hello.id, known.farewell);
    const host = known?.host ?? this.open(hello.id, lock, identity);
    const recorded = host.welcomed(hello.terms);
    if (recorded) await recorded;
    if (host.outcome) {
      return { reason: "unavailable", message: "the session has just moved or ended" };
    }
    if (connection.isClosed) {
      if (host.core.state === "connecting") host.core.awaitLink();
    } else {
      connection.greet(this.#welcome);
      host.attach(connection, hello.terms);
    }
    if (!known) this.start(host);
  }

  protected checkLock(known: Lock, shown: Lock): Rejection | undefined {
    // The same answer as for an ID that does not exist, so that IDs cannot be probed.
    if (!sameBytes(known.secret, shown.secret)) return UNKNOWN_SESSION;
    if (!sameBytes(known.identity, shown.identity)) {
      // The session stays, for its rightful owner.
      return { reason: "refused", message: "the session belongs to another identity" };
    }
  }

  protected open(id: string, lock: Lock, identity: unknown): SessionHost {
    const lanes = new Lanes(new Budget(this.settings, this.usage)).start();
    const core = new SessionCore("server", lanes, this.clock, this.settings.closeTimeoutMs);
    return this.register(
      new SessionHost(core, this.settings, { id, identity, server: this.server }),
      lock,
    );
  }

  protected register(host: SessionHost, lock: Lock): SessionHost {
    const session = host.session as Session<Protocol, "server">;
    this.entries.set(session.id, { ...lock, host });
    this.sessions.add(session);
    host.onEnded = (outcome, farewell) => {
      this.entries.delete(session.id);
      this.sessions.delete(session);
      this.remember(host, lock, outcome, farewell);
      host.leftGroups = this.onEnded?.(host);
    };
    return host;
  }

  protected remember(host: SessionHost, lock: Lock, outcome: Outcome, farewell: Uint8Array): void {
    if (outcome.byPeer) return;
    const { core, connection, session } = host;
    const now = this.clock.now();
    this.#endings.add(session.id, {
      ...lock,
      farewell,
      expiresAt: now + Math.max(LINGER_MS, core.lanes.budget.agreed.resumeTimeoutMs),
      awaitedUntil: outcome.reason === "closed" ? core.linkLostAt + LINGER_MS : now,
    });
    if (connection) this.#awaitConfirmation(connection, session.id);
  }

  /** Hands a new session to the application. */
  protected start(host: SessionHost): void {
    const { onSession } = this;
    if (onSession) {
      return void host.runHandler(
        "onSession",
        () => onSession(host.session as Session<Protocol, "server">),
      );
    }
    const receiver = host.core.lanes.main.receiver!;
    const { onReadable } = receiver;
    receiver.onReadable = () => {
      if (host.main.isRead || !receiver.hasUnread) return onReadable?.();
      host.core.end({
        reason: "refused",
        message: "the server has no onSession, so it takes calls and not plain messages",
      });
    };
  }

  protected tellEnding(connection: Connection, id: string, farewell: Uint8Array): undefined {
    connection.greet(this.#welcome);
    connection.linger();
    connection.finish(farewell);
    this.#awaitConfirmation(connection, id);
  }

  protected confirmed(id: string): void {
    this.#endings.delete(id);
    this.#onConfirmed?.(id);
  }

  #awaitConfirmation(connection: Connection, id: string): void {
    connection.closed.then(() => connection.heardBye && this.confirmed(id));
  }

  #checkNewcomer(hello: Hello): Rejection | undefined {
    if (hello.resume) return UNKNOWN_SESSION;
    let message: string | undefined;
    if (this.shuttingDown) message = "it is shutting down";
    else if (this.entries.size >= this.#maxSessions) {
      message = `it has its limit of ${count(this.#maxSessions)} sessions (maxSessions)`;
    } else if (this.isFull) {
      message = `it holds its limit of ${count(this.#maxBufferedBytes)} bytes (maxBufferedBytes)`;
    }
    return message === undefined ? undefined : { reason: "unavailable", message };
  }
}

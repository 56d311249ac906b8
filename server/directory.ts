import type { ServeOptions } from "../endpoint/api/option_types.ts";
import type { Protocol } from "../endpoint/api/protocol_types.ts";
import type { Server, Session } from "../endpoint/api/session_types.ts";
import type { Settings } from "../endpoint/api/settings.ts";
import { refuseMessages } from "../endpoint/channels/all_channels.ts";
import type { Connection } from "../endpoint/connection.ts";
import { emitFor } from "../endpoint/events.ts";
import type { MethodScope } from "../endpoint/loss.ts";
import { SerialQueue } from "../endpoint/promises.ts";
import type { Runtime } from "../endpoint/runtime.ts";
import { type Endpoint, SessionHost, type Watcher } from "../endpoint/session_host.ts";
import { RefusedError } from "../errors.ts";
import { LINGER_MS } from "../limits.ts";
import type { Clock } from "../session/clock.ts";
import {
  type Hello,
  newTicket,
  type Rejection,
  sameBytes,
  writeWelcome,
} from "../session/handshake.ts";
import type { OpenStore, TransactionLogs } from "../store/store.ts";
import { Endings, type LastWords } from "./endings.ts";
import { Groups } from "./groups/groups.ts";
import { decodeIdentity, encodeIdentity, sameIdentity, tagOf } from "./identity.ts";
import { MemoryGate } from "./limits/call_gate.ts";
import { Ledger } from "./limits/ledger.ts";
import { RateLimit } from "./limits/rate_limit.ts";
import { Mailboxes } from "./mail/mailboxes.ts";
import { Servers, type Topic } from "./other_servers.ts";
import { Presence } from "./presence/presence.ts";
import { ANOTHER_IDENTITY, checkSecret, type Proof, UNKNOWN_SESSION } from "./proof.ts";
import { inTurn } from "./turns.ts";
import type { AbortsSince } from "./users/abort_log.ts";
import { findUser } from "./users/find_user.ts";
import { Users } from "./users/users.ts";

/**
 * A server goes through these in order. Until it is "serving", none of the application's code runs.
 * From "draining" it takes no new session or call, from "closing" no broadcast, and then no link.
 */
const PHASES = ["starting", "serving", "draining", "closing", "closed"] as const;
type Phase = typeof PHASES[number];

export const MOVING: Rejection = {
  reason: "unavailable",
  message: "the session is moving or ending",
  elsewhere: true,
};

/** When a shutdown's time is up. That can be brought forward. */
export interface Deadline {
  readonly at: number;
  readonly passed: Promise<void>;
}

/** The optional part of a server that keeps its sessions in a store, which others may share. */
export interface DirectoryStorage {
  readonly isShared: boolean;
  readonly store: Pick<OpenStore, "within">;
  /** The IDs of a user's sessions that no server has. */
  unownedOf(user: string): Promise<string[]>;
  /** Takes a session from the store, and from any owner, and runs this before anything else can. */
  seize<T>(id: string, step: () => T): Promise<T>;
  /** Takes the sessions that have no owner, now and for as long as the server is serving. */
  adopt(): Promise<void>;
  /** Brings a session to this server if it is in the store, or says why the client cannot have it. */
  fetch(id: string, proof: Proof, connection: Connection): Promise<Rejection | undefined>;
  open(
    hello: Hello,
    proof: Proof,
    identity: unknown,
    user: string | undefined,
  ): Promise<SessionHost | Rejection>;
  /** Runs `onSession` until it succeeds. */
  run(host: SessionHost, onSession: () => unknown): void;
  /** Leaves each session to its next owner once it is idle. It resolves soon after `deadline`. */
  move(hosts: SessionHost[], deadline: Deadline, workDone: () => Promise<void>): Promise<void>;
  /** Returns whether it will call `drop`, which it does once other servers know to wait for calls. */
  dropLinkSafely(host: SessionHost, drop: () => void): boolean;
  /** Suspends what is left, and closes the store. */
  close(deadline: Promise<void>): Promise<void>;
}

/** A server's sessions: who gets a new one, who gets one back, and how past ones ended. */
export class Directory implements Endpoint {
  readonly server: Server;
  readonly settings: Settings;
  readonly clock: Clock;
  readonly ledger: Ledger;
  readonly endings: Endings;
  readonly rateLimit: RateLimit | undefined;
  readonly servers: Servers;
  readonly presence: Presence;
  readonly groups: Groups;
  readonly users: Users;
  readonly mailboxes: Mailboxes;
  /** The sessions that have not ended. */
  readonly sessions: Set<Session<Protocol, "server">> = new Set();
  storage: DirectoryStorage | undefined;
  methodScope: MethodScope | undefined;
  /** Whether it listens, or has been given links in another way. */
  takesLinks = false;
  readonly hasOnSession: boolean;
  readonly inTurn: Endpoint["inTurn"] = inTurn;
  #phase: Phase = "starting";
  readonly #started = Promise.withResolvers<void>();
  readonly #open = new Map<string, SessionHost>();
  /** Stored sessions that have ended, until this server has let go of their keys. */
  readonly #ended = new Map<string, SessionHost>();
  readonly #steps = new SerialQueue<string>();
  readonly #onSession: ServeOptions["onSession"];
  readonly #userOf: ServeOptions["userOf"];
  readonly #origin: string;
  readonly #takesLinks: Topic<null, boolean>;

  constructor(
    server: Server,
    settings: Settings,
    options: ServeOptions,
    { clock, random }: Runtime,
  ) {
    this.server = server;
    this.clock = clock;
    this.settings = {
      ...settings,
      report: (error, session) => this.whenStarted(() => settings.report(error, session)),
      emit: settings.emit && ((event) => this.whenStarted(() => settings.emit!(event))),
    };
    this.endings = new Endings(clock);
    const ledger = this.ledger = new Ledger(options, settings.windowBytes, clock, this.#open);
    if (options.rateLimit !== undefined) {
      this.rateLimit = new RateLimit(options.rateLimit, clock, ledger.heldBack);
    }
    this.#onSession = options.onSession;
    this.hasOnSession = options.onSession !== undefined;
    const { authenticate, userOf } = options;
    // A client that `authenticate` let in with no identity is nobody in particular.
    this.#userOf = authenticate && userOf
      ? (identity) => identity === undefined ? undefined : userOf(identity)
      : userOf;
    this.#origin = newTicket(random).id;
    this.servers = new Servers(clock, this.settings.report);
    this.#takesLinks = this.servers.topic("takes-links", () => this.takesLinks && !this.isDraining);
    this.presence = new Presence(this, options);
    this.groups = new Groups(this);
    this.users = new Users(this, options);
    this.mailboxes = new Mailboxes(this, options);
  }

  get open(): ReadonlyMap<string, SessionHost> {
    return this.#open;
  }

  /** Whether it is there only to publish, and so has nothing to give a session. */
  get isWorker(): boolean {
    const { methods = {}, onLost } = this.settings;
    return !this.takesLinks && !this.hasOnSession && !onLost && Object.keys(methods).length === 0;
  }

  get isDraining(): boolean {
    return this.#phase !== "serving" && this.#phase !== "starting";
  }

  get isClosing(): boolean {
    return this.hasReached("closing");
  }

  get started(): Promise<void> {
    return this.#started.promise;
  }

  get hosts(): SessionHost[] {
    return [...this.#open.values(), ...this.#ended.values()];
  }

  hasReached(phase: Phase): boolean {
    return PHASES.indexOf(this.#phase) >= PHASES.indexOf(phase);
  }

  enter(phase: Phase): void {
    if (!this.hasReached(phase)) this.#phase = phase;
    this.#started.resolve();
  }

  whenStarted(callback: () => void): void {
    if (this.#phase === "starting") this.started.then(callback);
    else callback();
  }

  /** Whether another server may take this one's clients. One of version 0.1.0 does not say. */
  async hasSuccessor(): Promise<boolean> {
    const others = await this.servers.others();
    const answers = await Promise.all(others.map((id) => this.#takesLinks.ask(id, null)));
    return answers.some((answer) => answer !== false);
  }

  /** The logs as an application's transaction writes them. */
  within(transaction: unknown): TransactionLogs {
    const logs = this.storage?.store.within?.(transaction);
    if (logs) return logs;
    throw new TypeError("the option transaction needs a server whose store is a postgresStore");
  }

  newCallGate(host: SessionHost): MemoryGate {
    return new MemoryGate(host, this.ledger.abandoned);
  }

  hostOf(id: string): SessionHost | undefined {
    const host = this.#open.get(id) ?? this.#ended.get(id);
    return host?.storage?.isOwned === false ? undefined : host;
  }

  /** For a session that `hostOf` no longer gives: resolves once the store knows of that too. */
  untilLetGo(id: string): Promise<void> | undefined {
    return this.#ended.get(id)?.storage?.released;
  }

  /** With a store, work on one session's key has to go one step at a time. */
  inOrder<T>(id: string, step: () => Promise<T>): Promise<T> {
    return this.storage ? this.#steps.run(id, step) : step();
  }

  /** Whether the client has the secret of a session that is here, or was. */
  knows({ id, secret }: Hello): boolean {
    const known = this.hostOf(id) ?? this.endings.get(id);
    return known !== undefined && sameBytes(known.secret, secret);
  }

  /** Throws unless `userOf` accepts the identity. */
  checkUser(identity: unknown): string | undefined {
    return findUser(this.#userOf, identity, this.settings.report);
  }

  /** A stored identity may be older than `userOf`. Its client is turned away when it resumes. */
  userOf(identity: unknown): string | undefined {
    try {
      return this.checkUser(identity);
    } catch (error) {
      if (!(error instanceof RefusedError)) this.settings.report(error);
    }
  }

  /** That is the end of its session, unless it says that it will try again. */
  refuseCredentials(hello: Hello, message: string): Rejection {
    const life = this.knows(hello) ? this.hostOf(hello.id)?.life : undefined;
    if (hello.retries) life?.dropLink("its credentials were refused");
    else life?.end({ reason: "refused", message });
    return { reason: "refused", message };
  }

  /** Gives an authenticated client its session, or returns why not. */
  admit(
    connection: Connection,
    hello: Hello,
    { identity, user }: { identity: unknown; user: string | undefined },
    abortsSince: AbortsSince,
  ): Promise<Rejection | undefined> {
    const { id, secret } = hello;
    const proof = { secret, identity: encodeIdentity(identity) };
    const tag = hello.terms.revision ? tagOf(user, proof.identity) : undefined;
    return this.inOrder(id, async () => {
      const obstacle = this.storage && await this.storage.fetch(id, proof, connection);
      if (obstacle || connection.isClosed) return obstacle;
      const here = this.hostOf(id);
      const ending = here ? undefined : this.endings.get(id);
      const known = here ? proofOf(here) : ending;
      const rejection = known ? checkSecret(known, proof) : this.checkNewcomer(hello, user);
      if (rejection) return rejection;
      if (known && !sameIdentity(known.identity, proof.identity)) {
        const isSameUser = user !== undefined &&
          user === this.userOf(decodeIdentity(known.identity));
        if (here) await endForIdentity(here, isSameUser);
        if (!isSameUser) return ANOTHER_IDENTITY;
        if (here && !here.storage) return this.#tellEnding(connection, id, lastWordsOf(here), tag);
      }
      if (ending) return this.#tellEnding(connection, id, ending, tag);
      const host = here ??
        (this.storage
          ? await this.storage.open(hello, proof, identity, user)
          : this.add(new SessionHost(this, hello, identity), proof.identity));
      if (!(host instanceof SessionHost)) return host;
      const { life, storage } = host;
      if (!known) host.origin = this.#origin;
      // The client's next session would overtake the messages that this one has left.
      if (life.outcome?.renew && storage?.end.isFinishing) return MOVING;
      if (storage?.end.isCommitted) return this.#tellEnding(connection, id, lastWordsOf(host), tag);
      // An abort can miss a session that is on its way into the store or out of it.
      const message = abortsSince(host.session.user);
      if (message !== undefined) {
        life.end({ reason: "refused", message });
        return { reason: "refused", message, final: true };
      }
      if (storage && !life.outcome) {
        await Promise.all([storage.welcomed(hello.terms), this.mailboxes.memberOf(host)?.joined]);
      }
      if (life.outcome) return MOVING;
      connection.greet(writeWelcome(this.settings, host.origin, tag));
      if (!connection.isClosed) connection.attach(host, hello.terms);
      else if (life.state === "connecting") life.awaitLink();
      if (known) return;
      emitFor(host, "session-opened");
      this.users.limit(host);
      this.runOnSession(host);
      host.loss.handOver();
    });
  }

  checkNewcomer(hello: Hello, user: string | undefined): Rejection | undefined {
    if (hello.resume) return UNKNOWN_SESSION;
    if (this.isDraining) {
      const elsewhere = this.storage?.isShared;
      return { reason: "unavailable", message: "it is shutting down", elsewhere };
    }
    const message = this.ledger.admit(user);
    return message === undefined ? undefined : { reason: "unavailable", message };
  }

  add(host: SessionHost, identityBytes: Uint8Array): SessionHost {
    host.identityBytes = identityBytes;
    this.#open.set(host.id, host);
    this.sessions.add(host.session as Session<Protocol, "server">);
    host.watch(this.#rememberEnd);
    this.users.add(host);
    this.mailboxes.add(host);
    return host;
  }

  /** Forgets a stored session that has ended, if it has been let go of. */
  tidy(id: string): void {
    if (!this.#ended.get(id)?.storage?.isOwned) this.#ended.delete(id);
  }

  runOnSession(host: SessionHost): void {
    const onSession = this.#onSession?.bind(undefined, host.session as Session<Protocol, "server">);
    if (!onSession) refuseMessages(host);
    else if (this.storage) this.storage.run(host, onSession);
    else host.runHandler("onSession", onSession);
  }

  readonly #rememberEnd: Watcher = (host, transition) => {
    if (transition !== "ended") return;
    const { id, origin, life, storage } = host;
    const { secret, identity } = proofOf(host);
    const { reason, byPeer } = life.outcome!;
    this.sessions.delete(host.session as Session<Protocol, "server">);
    this.#open.delete(id);
    if (storage) this.#ended.set(id, host);
    this.ledger.abandoned.add(host);
    if (byPeer || reason === "suspended" || storage?.end.isConfirmed) return;
    // A farewell acknowledges what its own commit holds, so it is not true until that has succeeded.
    life.lanes.afterCommit(() => {
      const now = this.clock.now();
      const farewell = life.farewell!;
      const expiresAt = now + Math.max(LINGER_MS, life.lanes.budget.agreed.resumeTimeoutMs);
      const awaitedUntil = reason === "closed" && host.connection
        ? life.linkLostAt! + LINGER_MS
        : now;
      this.endings.add(id, { secret, identity, origin, farewell, expiresAt, awaitedUntil });
      if (host.connection) this.#awaitConfirmation(host.connection, id);
    });
  };

  #tellEnding(
    connection: Connection,
    id: string,
    { origin, farewell }: LastWords,
    tag: string | undefined,
  ): undefined {
    connection.greet(writeWelcome(this.settings, origin, tag));
    connection.linger();
    connection.finish(farewell);
    this.#awaitConfirmation(connection, id);
  }

  async #awaitConfirmation(connection: Connection, id: string): Promise<void> {
    await connection.closed;
    if (!connection.heardBye) return;
    this.endings.confirm(id);
    this.hostOf(id)?.storage?.end.confirm();
  }
}

/** No right of the old identity outlives it. */
async function endForIdentity(host: SessionHost, isSameUser: boolean): Promise<void> {
  const { life, loss, channels, storage } = host;
  if (life.outcome) return;
  const message = "its client has another identity now";
  life.end({ reason: "refused", message, renew: isSameUser || undefined });
  // With no store, what is unread was not acknowledged, and the client sends it again.
  if (!storage) channels.interrupt({ error: loss.error });
  await loss.closed;
}

function lastWordsOf({ origin, life }: SessionHost): LastWords {
  return { origin, farewell: life.farewell! };
}

function proofOf({ secret, identityBytes }: SessionHost): Proof {
  return { secret, identity: identityBytes! };
}

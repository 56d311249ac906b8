import type { ServeOptions } from "../endpoint/api/option_types.ts";
import type { Protocol } from "../endpoint/api/protocol_types.ts";
import type { Server, Session } from "../endpoint/api/session_types.ts";
import type { Settings } from "../endpoint/api/settings.ts";
import { refuseMessages } from "../endpoint/channels/all_channels.ts";
import type { Connection } from "../endpoint/connection.ts";
import type { MethodScope } from "../endpoint/loss.ts";
import { SerialQueue } from "../endpoint/promises.ts";
import type { Runtime } from "../endpoint/runtime.ts";
import type { Endpoint, SessionHost, Watcher } from "../endpoint/session_host.ts";
import { RefusedError } from "../errors.ts";
import type { Clock } from "../session/clock.ts";
import { type Hello, newTicket, type Rejection } from "../session/handshake.ts";
import type { OpenStore, TransactionLogs } from "../store/store.ts";
import { Endings } from "./endings.ts";
import { Feeds } from "./feeds/feeds.ts";
import { Groups } from "./groups/groups.ts";
import { MemoryGate } from "./limits/call_gate.ts";
import { Ledger } from "./limits/ledger.ts";
import { RateLimit } from "./limits/rate_limit.ts";
import { Mailboxes } from "./mail/mailboxes.ts";
import { Servers, type Topic } from "./other_servers.ts";
import { Presence } from "./presence/presence.ts";
import { type Proof, UNKNOWN_SESSION } from "./proof.ts";
import { inTurn } from "./turns.ts";
import { Users } from "./users/users.ts";

/**
 * A server goes through these in order. Until it is "serving", none of the application's code runs.
 * From "draining" it takes no new session or call, from "closing" no broadcast, and once "closed"
 * no link.
 */
const PHASES = ["starting", "serving", "draining", "closing", "closed"] as const;
type Phase = typeof PHASES[number];

export const MOVING: Rejection = {
  reason: "unavailable",
  message: "the session is moving or ending",
  elsewhere: true,
};

/** When a shutdown's time is up. A later `shutdown` can bring it forward. */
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
  /** Takes a session from the store, and from any owner, and runs `step` before other work on it. */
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

/** A server's sessions, its phase, and the parts that work on them. */
export class Directory implements Endpoint {
  readonly server: Server;
  readonly settings: Settings;
  readonly clock: Clock;
  /** Names this server to the clients whose sessions it opens. */
  readonly origin: string;
  readonly ledger: Ledger;
  readonly endings: Endings;
  readonly rateLimit: RateLimit | undefined;
  readonly servers: Servers;
  readonly presence: Presence;
  readonly groups: Groups;
  readonly users: Users;
  readonly mailboxes: Mailboxes;
  readonly feeds: Feeds;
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
  readonly started: Promise<void> = this.#started.promise;
  readonly #open = new Map<string, SessionHost>();
  readonly open: ReadonlyMap<string, SessionHost> = this.#open;
  /** Stored sessions that have ended, until this server has let go of their keys. */
  readonly #ended = new Map<string, SessionHost>();
  readonly #workByKey = new SerialQueue<string>();
  readonly #onSession: ServeOptions["onSession"];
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
    this.endings = new Endings(this);
    const ledger = this.ledger = new Ledger(options, settings.windowBytes, clock, this.#open);
    if (options.rateLimit !== undefined) {
      this.rateLimit = new RateLimit(options.rateLimit, clock, ledger.heldBack);
    }
    this.#onSession = options.onSession;
    this.hasOnSession = options.onSession !== undefined;
    this.origin = newTicket(random).id;
    this.servers = new Servers(clock, this.settings.report);
    this.#takesLinks = this.servers.topic("takes-links", () => this.takesLinks && !this.isDraining);
    this.presence = new Presence(this, options);
    this.groups = new Groups(this);
    this.users = new Users(this, options);
    this.mailboxes = new Mailboxes(this, options);
    this.feeds = new Feeds(this, random);
  }

  /** Whether the server only publishes: it has no links and no handlers. */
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

  /** Whether another server may take this one's clients. One of version 0.1.0 counts as a yes. */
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
    return this.storage ? this.#workByKey.run(id, step) : step();
  }

  /** A stored identity may be older than `userOf`. Its client is turned away when it resumes. */
  userOf(identity: unknown): string | undefined {
    try {
      return this.users.checkUser(identity);
    } catch (error) {
      if (!(error instanceof RefusedError)) this.settings.report(error);
    }
  }

  /** Makes room for a new session, or says why the client cannot have one. */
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
    host.watch(this.#removeAtEnd);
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

  readonly #removeAtEnd: Watcher = (host, transition) => {
    if (transition !== "ended") return;
    this.sessions.delete(host.session as Session<Protocol, "server">);
    this.#open.delete(host.id);
    if (host.storage) this.#ended.set(host.id, host);
    this.ledger.abandoned.add(host);
    this.endings.remember(host);
  };
}

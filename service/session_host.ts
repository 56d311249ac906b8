import { SessionLostError, type Unacknowledged } from "../errors.ts";
import type { CoreEvents, Outcome, SessionCore } from "../session/core.ts";
import { handBack } from "../session/hand_back.ts";
import type { ChannelLanes, LaneEvents } from "../session/lanes.ts";
import type { Receiver } from "../session/receiver.ts";
import { Exchange } from "./calls/exchange.ts";
import type { OpenChannel, SessionContext } from "./channel.ts";
import { ChannelTable } from "./channel_table.ts";
import type { Connection } from "./connection.ts";
import { PublicSession } from "./session.ts";
import type { Terms } from "../session/handshake.ts";
import { type AnySession, guard, type Settings } from "./settings.ts";

export interface SessionFacts {
  id: string;
  identity?: unknown;
  server?: unknown;
}

/** Joins one session's core to its channels, its calls and the object that the application holds. */
export class SessionHost implements SessionContext, CoreEvents, LaneEvents {
  readonly session: AnySession;
  readonly core: SessionCore;
  readonly settings: Settings;
  readonly channels: ChannelTable;
  readonly main: OpenChannel;
  readonly exchange: Exchange;
  readonly closed: Promise<SessionLostError | undefined>;
  outcome: Outcome | undefined;
  /** The latest link, which may have closed. */
  connection: Connection | undefined;
  lastLinkError: string | undefined;
  /** Whether the application has had a way to learn that the session was lost. */
  lossSeen = false;
  /** For the client or server that keeps the session. They run before the application hears. */
  onEnded: ((outcome: Outcome, farewell: Uint8Array) => void) | undefined;
  onStateChange: (() => void) | undefined;
  #resolveClosed!: (loss: SessionLostError | undefined) => void;
  #loss: SessionLostError | undefined;
  #closing: Promise<void> | undefined;
  #closeWhenIdle = false;

  constructor(core: SessionCore, settings: Settings, { id, identity, server }: SessionFacts) {
    this.core = core;
    this.settings = settings;
    core.events = core.lanes.events = this;
    // The protocol type exists only at compile time.
    this.session = new PublicSession(this, id, identity, server) as unknown as AnySession;
    this.channels = new ChannelTable(this);
    this.main = this.channels.main;
    this.exchange = new Exchange(this, () => this.#checkIdle());
    this.closed = new Promise((resolve) => this.#resolveClosed = resolve);
    settings.telemetry?.watch(this.session);
  }

  /** The handshake has succeeded. With a store, the link waits until that is on record. */
  welcomed(_peer: Terms): Promise<void> | undefined {
    return undefined;
  }

  attach(connection: Connection, peer: Terms): void {
    this.connection = connection;
    connection.attach(this.core, peer);
  }

  loss(): SessionLostError | undefined {
    if (!this.outcome) return this.#describe({ reason: "closed", message: "" });
    this.lossSeen = true;
    return this.#loss;
  }

  /** Runs the application's code for this session. A throw ends the session and nothing else. */
  runHandler(what: string, run: () => unknown): Promise<void> {
    return guard(run, (cause) => {
      // The peer learns that it threw, and not what: the message may be private.
      this.core.end({ reason: "aborted", message: `${what} threw`, cause });
      this.settings.report(cause, this.session);
    });
  }

  close(): Promise<void> {
    if (this.#closing) return this.#closing;
    this.#closing = this.released().then(() => {
      const loss = this.loss();
      if (loss && loss.unacknowledged.length > 0) throw loss;
    });
    this.#closing.catch(() => {});
    this.core.close();
    this.channels.refresh();
    return this.#closing;
  }

  /** Like `close`, but it does not throw a loss that the application has already dealt with. */
  dispose(): Promise<void> {
    return this.outcome && this.lossSeen ? this.released() : this.close();
  }

  /** Takes no new calls, and closes once those in progress have finished. */
  shutDown(): void {
    this.exchange.callee.declining = this.#closeWhenIdle = true;
    this.#checkIdle();
  }

  /** Resolves once the session has ended and holds no link. */
  async released(): Promise<void> {
    await this.closed;
    await this.connection?.closed;
  }

  stateChanged(): void {
    this.onStateChange?.();
    this.exchange.refresh();
    this.channels.refresh();
    this.session.dispatchEvent(new Event("statechange"));
  }

  peerStopped(): void {
    this.channels.refresh();
  }

  busy(): boolean {
    return this.exchange.busy;
  }

  ended(outcome: Outcome, farewell: Uint8Array): void {
    this.outcome = outcome;
    this.#loss = this.#describe(outcome);
    this.onEnded?.(outcome, farewell);
    this.#resolveClosed(this.#loss);
    const seen = this.lossSeen;
    this.exchange.sessionEnded();
    this.lossSeen = seen;
  }

  opened(receiver: Receiver): void {
    const { name } = receiver;
    if (typeof name === "number") this.exchange.opened(receiver, name);
    else this.channels.opened(receiver, name!);
  }

  channelFinished(channel: ChannelLanes): void {
    this.channels.finished(channel);
    // Later, because this can happen in the middle of handing the application its last message.
    if (this.core.lanes.channels.size === 0) queueMicrotask(() => this.#checkIdle());
  }

  protected unacknowledged(_outcome: Outcome): Unacknowledged {
    return handBack(this.core.channelSenders);
  }

  protected lostError(
    ...details: ConstructorParameters<typeof SessionLostError>
  ): SessionLostError {
    return new SessionLostError(...details);
  }

  #checkIdle(): void {
    if (this.outcome || this.exchange.busy) return;
    if (this.#closeWhenIdle || this.core.lanes.channels.size === 0) this.close();
    this.core.checkDone();
  }

  #describe(outcome: Outcome): SessionLostError | undefined {
    const { reason, message, byPeer, cause } = outcome;
    const unacknowledged = this.unacknowledged(outcome);
    if (reason === "closed") {
      if (unacknowledged.length === 0) return;
      return this.lostError(
        "closed-by-peer",
        "the peer closed before it had read everything",
        unacknowledged,
      );
    }
    const linkError = reason === "expired" && this.lastLinkError
      ? `; last error: ${this.lastLinkError}`
      : "";
    const detail = byPeer ? `the peer says: ${message}` : message + linkError;
    return this.lostError(
      reason,
      detail,
      unacknowledged,
      cause === undefined ? undefined : { cause },
    );
  }
}

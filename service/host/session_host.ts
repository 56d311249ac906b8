import {
  HoldfastError,
  messageOf,
  SessionClosedError,
  SessionLostError,
  type Unacknowledged,
} from "../../errors.ts";
import type { CoreEvents, Outcome, SessionCore } from "../../session/lifecycle.ts";
import { handBack } from "../../session/lanes/hand_back.ts";
import type { Terms } from "../../session/handshake.ts";
import { CALLS_LANE } from "../../session/lanes/lane.ts";
import type { ChannelLanes, LaneEvents } from "../../session/lanes/lanes.ts";
import type { Receiver } from "../../session/lanes/receiver.ts";
import { Exchange } from "../calls/exchange.ts";
import type { OpenChannel, SessionContext } from "../session/channel.ts";
import { ChannelTable } from "../session/channel_table.ts";
import type { Connection } from "../link/connection.ts";
import { guard, WatchedPromise } from "../promises.ts";
import { PublicSession } from "./public_session.ts";
import type { AnySession, Settings } from "../api/settings.ts";

export interface SessionFacts {
  id: string;
  identity?: unknown;
  server?: unknown;
}

/** Joins one session's core to its channels, its calls and the object that the application holds. */
export class SessionHost implements SessionContext, CoreEvents, LaneEvents {
  readonly id: string;
  readonly session: AnySession;
  readonly core: SessionCore;
  readonly settings: Settings;
  readonly channels: ChannelTable;
  readonly main: OpenChannel;
  readonly closed: Promise<SessionLostError | undefined>;
  outcome: Outcome | undefined;
  loss: SessionLostError | undefined;
  /** The latest link, which may have closed. */
  connection: Connection | undefined;
  lastLinkError: string | undefined;
  /** Whether the application knows that the session was lost, or has asked to be told. */
  lossSeen = false;
  /** Whether `onLost` has had its turn. */
  lossOffered = false;
  /** For the client or server that keeps the session. They run before the application hears. */
  onEnded: ((outcome: Outcome, farewell: Uint8Array) => void) | undefined;
  onStateChange: (() => void) | undefined;
  /** Resolves once a session that has ended is out of its groups. */
  leftGroups: Promise<void> | undefined;
  /** Whether the application itself has called `close`. */
  closeWasCalled = false;
  #exchange: Exchange | undefined;
  #resolveClosed!: (loss: SessionLostError | undefined) => void;
  #closing: Promise<void> | undefined;
  /** How many messages the application has had back before the end, from a peer that is closing. */
  #handedBackEarly = 0;
  #refreshQueued = false;

  constructor(core: SessionCore, settings: Settings, { id, identity, server }: SessionFacts) {
    this.id = id;
    this.core = core;
    this.settings = settings;
    core.events = core.lanes.events = this;
    // The protocol type exists only at compile time.
    this.session = new PublicSession(this, id, identity, server) as unknown as AnySession;
    this.channels = new ChannelTable(this);
    this.main = this.channels.main;
    core.lanes.receivers.get(CALLS_LANE)!.onReadable = () => this.exchange.read();
    this.closed = new Promise((resolve) => this.#resolveClosed = resolve);
    settings.telemetry?.watch(this.session);
  }

  /** Made on first use, since many sessions never have a call. */
  get exchange(): Exchange {
    return this.#exchange ??= new Exchange(this, () => this.#checkIdle());
  }

  get bufferedBytes(): number {
    const { sending, unread } = this.core.lanes.budget;
    return sending.bytes + unread.bytes + (this.#exchange?.caller.waitingBytes ?? 0);
  }

  /** The handshake has succeeded. With a store, the link waits until that is on record. */
  welcomed(_peer: Terms): Promise<void> | undefined {
    return undefined;
  }

  attach(connection: Connection, peer: Terms): void {
    this.connection = connection;
    connection.attach(this.core, peer);
  }

  lossToCome(): SessionLostError | undefined {
    return this.#describe({ reason: "closed", message: "" });
  }

  heardOf(loss: unknown): void {
    if (loss === this.loss) this.lossSeen = true;
    else if (loss instanceof SessionLostError) this.#handedBackEarly = loss.unacknowledged.length;
  }

  /** Runs the application's code for this session. A throw ends the session and nothing else. */
  runHandler(what: string, run: () => unknown): Promise<void> {
    return guard(run, (cause) => {
      // A close that the application did not ask for has cut the handler short, and is still orderly.
      const closing = this.core.lanes.stopped || this.outcome;
      if (cause instanceof SessionClosedError && closing && !this.closeWasCalled) return;
      // The peer learns that it threw, and not what: the message may be private.
      this.core.end({ reason: "aborted", message: `${what} threw`, cause });
      this.settings.report(cause, this.session);
    });
  }

  close(): Promise<void> {
    this.closeWasCalled = true;
    this.beginClose();
    if (this.#closing) return this.#closing;
    const { promise, resolve, reject } = WatchedPromise.create((loss) => this.heardOf(loss));
    this.released().then(() => {
      const { loss } = this;
      if (loss && (loss.unacknowledged.length > 0 || loss.reason === "suspended")) throw loss;
    }).then(resolve, reject);
    return this.#closing = promise;
  }

  /** Starts an orderly close that nobody waits for. */
  beginClose(): void {
    this.core.close();
    this.channels.refresh();
  }

  abort(reason: unknown): void {
    this.lossSeen = true;
    const message = reason === undefined ? "abort was called" : messageOf(reason);
    this.core.end({ reason: "aborted", message, cause: reason });
  }

  unreadAdvice(): string {
    return "";
  }

  suspend(): Promise<void> {
    return Promise.reject(
      new HoldfastError("cannot suspend a session that has no store (use close)"),
    );
  }

  /** Like `close`, but it does not throw a loss that the application has already dealt with. */
  dispose(): Promise<void> {
    if (this.outcome && this.lossSeen) return this.released();
    return this.close().catch((loss: SessionLostError) => {
      if (loss.unacknowledged.length > this.#handedBackEarly) throw loss;
    });
  }

  /** Closes once the calls in progress have finished. */
  closeWhenIdle(): void {
    this.exchange.drain().then(() => this.beginClose());
  }

  /** Resolves once the session has ended and holds no link. */
  async released(): Promise<void> {
    await this.closed;
    await this.connection?.closed;
  }

  stateChanged(): void {
    this.onStateChange?.();
    this.#exchange?.refresh();
    this.channels.refresh();
    this.session.dispatchEvent(new Event("statechange"));
  }

  peerStopped(): void {
    this.channels.refresh();
  }

  busy(): boolean {
    return this.#exchange?.busy ?? false;
  }

  ended(outcome: Outcome, farewell: Uint8Array): void {
    this.outcome = outcome;
    this.loss = this.#describe(outcome);
    this.onEnded?.(outcome, farewell);
    const announce = (): void => {
      this.#resolveClosed(this.loss);
      this.offerLoss();
    };
    const settling = this.settled();
    if (settling) settling.then(announce);
    else announce();
    this.#exchange?.sessionEnded();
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

  /** That may earn a waiting send its room. Later, because it happens in the middle of a take. */
  lastMessagesMoved(): void {
    if (this.#refreshQueued) return;
    this.#refreshQueued = true;
    queueMicrotask(() => {
      this.#refreshQueued = false;
      this.channels.refresh();
    });
  }

  /** Gives the loss to `onLost`, unless that has had its turn. */
  protected offerLoss(): void {
    if (!this.loss || this.loss.reason === "suspended" || this.lossOffered) return;
    this.lossOffered = true;
    this.runOnLost(this.loss);
  }

  protected runOnLost(loss: SessionLostError): Promise<void> {
    const { onLost, report } = this.settings;
    return guard(() => onLost?.(loss, this.session), (error) => report(error, this.session));
  }

  /** What has to happen between the end of the session and `closed`. */
  protected settled(): Promise<void> | undefined {
    return undefined;
  }

  /** `_listed` is how many messages the error that was asked has. */
  protected discard(_listed: number): Promise<void> {
    return Promise.resolve();
  }

  protected unacknowledged(_outcome: Outcome): Unacknowledged {
    return handBack(this.core.channelSenders);
  }

  #checkIdle(): void {
    if (this.outcome || this.busy()) return;
    if (this.core.lanes.channels.size === 0) this.beginClose();
    this.core.checkDone();
  }

  #describe(outcome: Outcome): SessionLostError | undefined {
    const { reason, message, byPeer, cause } = outcome;
    const unacknowledged = this.unacknowledged(outcome);
    const discard = (): Promise<void> => this.discard(unacknowledged.length);
    if (reason === "closed") {
      if (unacknowledged.length === 0) return;
      return new SessionLostError(
        "closed-by-peer",
        "the peer closed before it had read everything",
        unacknowledged,
        {},
        discard,
      );
    }
    const linkError = reason === "expired" && this.lastLinkError
      ? `; last error: ${this.lastLinkError}`
      : "";
    const detail = byPeer ? `the peer says: ${message}` : message + linkError;
    return new SessionLostError(
      reason,
      detail,
      unacknowledged,
      cause === undefined ? {} : { cause },
      discard,
    );
  }
}

import { count, SessionClosedError } from "../errors.ts";
import { ABORT_GRACE_MS, CANCEL_GRACE_MS } from "../limits.ts";
import type { Clock } from "../session/clock.ts";
import type { Ticket } from "../session/handshake.ts";
import { Budget, type Total } from "../session/lanes/budget.ts";
import type { ChannelLanes } from "../session/lanes/lanes.ts";
import type { Receiver } from "../session/lanes/receiver.ts";
import { Lifecycle, type LifecycleOwner, type Transition } from "../session/lifecycle.ts";
import { platform } from "../transport/this_platform.ts";
import { timeoutOf } from "./api/option_names.ts";
import type { SessionReport } from "./api/report_types.ts";
import type { AnySession, Settings } from "./api/settings.ts";
import { Exchange } from "./calls/exchange.ts";
import type { IncomingCall } from "./calls/incoming_call.ts";
import { ChannelTable } from "./channels/channel_table.ts";
import type { Connection } from "./connection.ts";
import { Driver, type Slot } from "./driver.ts";
import { emitTransition } from "./events.ts";
import { Loss, type MethodScope } from "./loss.ts";
import { handled } from "./promises.ts";
import { PublicSession } from "./public_session.ts";
import { pause } from "./runtime.ts";
import type { StoragePart } from "./storage_part.ts";
import type { CallGate, Throttle } from "./throttle.ts";

/** What the sessions of one client or server have in common. Only a server has the optional ones. */
export interface Endpoint {
  readonly settings: Settings;
  readonly clock: Clock;
  readonly server?: unknown;
  readonly ledger?: Total;
  newCallGate?(host: SessionHost): CallGate;
  /** Runs a queued call once the one before it has finished, and gives its context an ID. */
  inTurn?(host: SessionHost, call: IncomingCall, place: unknown[], context: object): unknown;
  readonly isDraining?: boolean;
  /** Present where a throw in `onSession` has to spare the loops of methods. */
  readonly methodScope?: MethodScope;
  readonly rateLimit?: { throttle(host: SessionHost, user: string | undefined): Throttle };
  readonly storage?: { dropLinkSafely(host: SessionHost, drop: () => void): boolean };
  userOf?(identity: unknown): string | undefined;
  readonly mailboxes?: {
    /** The peer has rejected a message. If that was a letter, it goes back to the mailbox. */
    takeBack(
      host: SessionHost,
      lane: number,
      position: number,
      contents: [channel: string, message: Uint8Array],
    ): Promise<void> | undefined;
  };
  /** Only `createClient` has this. Asked as a session ends: whether its messages go on the next. */
  resends?(host: SessionHost): boolean;
}

export type Watcher = (host: SessionHost, transition: Transition) => void;

/** Joins one session's lifecycle to its channels, its calls and the object that the application holds. */
export class SessionHost implements Ticket, LifecycleOwner {
  readonly endpoint: Endpoint;
  readonly id: string;
  readonly secret: Uint8Array;
  readonly session: AnySession;
  readonly settings: Settings;
  readonly life: Lifecycle;
  readonly loss: Loss = new Loss(this);
  readonly channels: ChannelTable;
  readonly throttle: Throttle | undefined;
  storage: StoragePart | undefined;
  /** The latest link, which may have closed. */
  connection: Connection | undefined;
  /** Its place among the driver's timers. */
  slot: Slot | undefined;
  /** On a server, the identity as a resume has to match it. */
  identityBytes: Uint8Array | undefined;
  /** Names the server that opened the session. */
  origin: string | undefined;
  /** On a client, the tag of the user whom its messages and calls were accepted for. */
  userTag: string | undefined;
  /** On a client, makes the next dial start now. */
  dialNow: (() => void) | undefined;
  runningHandlers = 0;
  readonly #asyncContext = platform.asyncContext?.();
  #watchers: Watcher[] = [];
  #exchange: Exchange | undefined;
  #closeResult: PromiseWithResolvers<void> | undefined;
  #refreshQueued = false;

  constructor(
    endpoint: Endpoint,
    { id, secret }: Ticket,
    identity?: unknown,
    makeLanes: (life: Lifecycle) => void = (life) => life.lanes.start(),
  ) {
    const { settings, ledger, clock, server } = this.endpoint = endpoint;
    this.id = id;
    this.secret = secret;
    this.settings = settings;
    this.life = new Lifecycle(this, new Budget(settings, ledger), clock);
    makeLanes(this.life);
    const user = endpoint.userOf?.(identity);
    this.throttle = endpoint.rateLimit?.throttle(this, user);
    // The protocol type exists only at compile time.
    this.session = new PublicSession(this, id, identity, user, server) as unknown as AnySession;
    this.channels = new ChannelTable(this);
    if (settings.emit) this.watch(emitTransition);
    settings.telemetry?.watch(this.session);
  }

  /** Made on first use, since many sessions never have a call. */
  get exchange(): Exchange {
    return this.#exchange ??= new Exchange(this);
  }

  get busy(): boolean {
    return this.#exchange?.busy ?? false;
  }

  get owesRejections(): boolean {
    return this.#exchange?.rejections?.areOwed ?? false;
  }

  /** The size of the peer's messages that were rejected, and are kept here or in the store. */
  get rejectedBytes(): number {
    return this.#exchange?.rejections?.bytes ?? 0;
  }

  get calls(): SessionReport["calls"] {
    return this.#exchange?.list() ?? [];
  }

  get isServer(): boolean {
    return this.endpoint.server !== undefined;
  }

  get closeWasCalled(): boolean {
    return this.#closeResult !== undefined;
  }

  get bufferedBytes(): number {
    const { sending, unread } = this.life.lanes.budget;
    return sending + unread + (this.#exchange?.waitingBytes ?? 0);
  }

  /** Watchers hear of each transition in the order that they came, and before the application. */
  watch(watcher: Watcher): void {
    if (!this.#watchers.includes(watcher)) this.#watchers = this.#watchers.concat(watcher);
  }

  /** Runs the application's code for this session. A throw ends the session and nothing else. */
  runHandler(what: string, run: () => unknown): void {
    this.runningHandlers++;
    let result: unknown;
    try {
      result = run();
    } catch (cause) {
      return this.#handlerThrew(what, cause);
    }
    // Not `guard`, whose suspended frame would stay for as long as the session.
    Promise.resolve(result).then(
      () => this.runningHandlers--,
      (cause) => this.#handlerThrew(what, cause),
    );
  }

  /** One timer serves many sessions, and a listener must not log or trace under another's user. */
  inOwnContext(run: () => void): void {
    if (this.#asyncContext) this.#asyncContext.runInAsyncScope(run);
    else run();
  }

  deadlineMoved(): void {
    Driver.of(this.life.clock).schedule(this);
  }

  reconnect(): void {
    this.dialNow?.();
    const drop = (): void => this.life.dropLink("reconnect was called");
    if (!this.endpoint.storage?.dropLinkSafely(this, drop)) drop();
  }

  close(options?: { timeoutMs?: number }): Promise<void> {
    try {
      const timeoutMs = timeoutOf("close", options);
      if (timeoutMs !== undefined) this.#limitClose(timeoutMs);
    } catch (error) {
      return Promise.reject(error);
    }
    if (this.#closeResult) return this.#closeResult.promise;
    this.#closeResult = Promise.withResolvers();
    handled(this.#closeResult.promise);
    this.life.close();
    this.released().then(() => this.#settleClose(), this.#closeResult.reject);
    return this.#closeResult.promise;
  }

  /** Closes once the calls in progress have finished. */
  closeWhenIdle(): void {
    this.exchange.drain().then(() => this.life.close());
  }

  /** Aborts `context.draining` in the methods that are running. */
  warnMethods(): void {
    this.#exchange?.callee.warnAll();
  }

  /** With no call running, a close can finish, and a session whose channels have all finished closes. */
  checkIdle(): void {
    if (this.busy) return;
    if (this.life.lanes.channels.size === 0 && !this.#exchange?.hasFollows) this.life.close();
    else this.life.checkDone();
  }

  /** Resolves once the session has ended and holds no link. */
  async released(): Promise<void> {
    await this.loss.closed;
    await this.storage?.end.settle();
    await this.connection?.closed;
  }

  changed(transition: Transition, movedLink: boolean): void {
    // The page is unloading: skip the listeners, so that it shows no error.
    if (this.life.outcome?.unloaded && !this.life.outcome.byPeer) return;
    if (transition === "ended") this.loss.isResent = this.endpoint.resends?.(this) ?? false;
    for (const watcher of this.#watchers) watcher(this, transition);
    if (transition === "ended") {
      this.loss.announce();
      this.#exchange?.sessionEnded();
    } else if (movedLink || this.#exchange?.holds !== "none") this.#exchange?.progressed();
    if (!movedLink || transition === "ended") this.warnMethods();
    this.channels.refresh();
    if (movedLink) this.session.dispatchEvent(new Event("statechange"));
  }

  poll(): void {
    this.exchange.read();
  }

  opened(receiver: Receiver): void {
    if (receiver.kind === "stream") this.exchange.opened(receiver, receiver.name as number);
    else this.channels.opened(receiver, receiver.name as string);
  }

  channelFinished(channel: ChannelLanes): void {
    // A stored session can finish one while it is being restored.
    if (!this.channels) return;
    this.channels.finished(channel);
    // Later, because this can happen in the middle of handing the application its last message.
    if (this.life.lanes.channels.size === 0) queueMicrotask(() => this.checkIdle());
  }

  /** A waiting send may have room now. It is told later, because this is the middle of a take. */
  lastMessagesMoved(): void {
    if (this.#refreshQueued) return;
    this.#refreshQueued = true;
    queueMicrotask(() => {
      this.#refreshQueued = false;
      this.channels.refresh();
    });
  }

  #handlerThrew(what: string, cause: unknown): void {
    // A close that the application did not ask for has cut the handler short, and is still orderly.
    const closing = this.life.closing || this.life.outcome;
    const wasCutShort = cause instanceof SessionClosedError && closing && !this.closeWasCalled;
    if (!wasCutShort && !this.loss.excuses(cause)) {
      // The peer learns that it threw, and not what: the message may be private.
      this.life.end({ reason: "aborted", message: `${what} threw`, cause });
      this.settings.report(cause, this.session);
    }
    this.runningHandlers--;
  }

  #settleClose(): void {
    const { error } = this.loss;
    const { resolve, reject } = this.#closeResult!;
    if (error?.unacknowledged.length || error?.reason === "suspended") reject(error);
    else resolve();
  }

  async #limitClose(timeoutMs: number): Promise<void> {
    const { life } = this;
    const released = this.released();
    const message = `close did not finish in ${count(timeoutMs)} ms`;
    await pause(life.clock, timeoutMs, released);
    if (this.busy && !life.outcome) {
      // With its calls cancelled the close can still be orderly, so it gets a moment more.
      this.exchange.cancelAll(new DOMException(message, "TimeoutError"));
      await pause(life.clock, CANCEL_GRACE_MS + 4 * (life.roundTripMs ?? 0), released);
    }
    life.end({ reason: "aborted", message });
    // A dead link or a store that is down is let go of later, with nobody waiting.
    await pause(life.clock, ABORT_GRACE_MS, released);
    this.#settleClose();
  }
}

import {
  HoldfastError,
  messageOf,
  ProtocolError,
  SessionClosedError,
  type SessionLostError,
} from "../../errors.ts";
import type { Outcome, SessionCore } from "../../session/lifecycle.ts";
import type { ChannelLanes } from "../../session/lanes/lanes.ts";
import type { Receiver } from "../../session/lanes/receiver.ts";
import type { Sender } from "../../session/lanes/sender.ts";
import { type Close, Inbox } from "./inbox.ts";
import type { HookContext } from "../api/option_types.ts";
import { handled, RESOLVED, WatchedPromise } from "../promises.ts";
import type { Channel } from "../api/session_types.ts";
import type { AnySession, Settings } from "../api/settings.ts";

/** What channels and calls need of their session. */
export interface SessionContext {
  readonly session: AnySession;
  readonly core: SessionCore;
  readonly settings: Settings;
  readonly outcome: Outcome | undefined;
  /** The error that ended the session, if one did. */
  readonly loss: SessionLostError | undefined;
  readonly closeWasCalled: boolean;
  /** What to do about stored messages that keep a session that has ended from being replaced. */
  unreadAdvice(): string;
  /** The loss that an orderly end would be as things stand, for when the peer is closing. */
  lossToCome(): SessionLostError | undefined;
  /** The application has been given this loss, so leaving `await using` need not throw it. */
  heardOf(loss: unknown): void;
}

interface Waiter extends PromiseWithResolvers<void> {
  position: number;
}

export class OpenChannel implements Channel {
  readonly name: string;
  /** Whether the application has begun to read, and whether it has seen the end. */
  isRead = false;
  sawEnd = false;
  readonly #context: SessionContext;
  readonly #lanes: ChannelLanes;
  readonly #sender: Sender;
  readonly #hookContext: HookContext;
  readonly #beforeSend: Settings["beforeSend"];
  readonly #inbox: Inbox;
  /** Sends that wait for room or for a commit, and flushes. Each is in order of position. */
  readonly #sends: Waiter[] = [];
  readonly #flushes: Waiter[] = [];
  /** Whether a send has no hook to run, and a session to go to. */
  #isPlain: boolean;
  #endWasCalled = false;
  /** While the peer is closing: how much may be buffered, and how many messages that is for. */
  #extraRoom: { bytes: number; taken: number } | undefined;
  #sentBefore = 0;
  #receivedBefore = 0;
  #readable: ReadableStream<unknown> | undefined;
  #writable: WritableStream<unknown> | undefined;

  constructor(lanes: ChannelLanes, context: SessionContext) {
    const { afterReceive, beforeSend } = context.settings;
    this.name = lanes.name;
    this.#context = context;
    this.#lanes = lanes;
    this.#sender = lanes.sender;
    this.#sender.onProgress = () => this.#release();
    this.#hookContext = { session: context.session, channel: lanes.name };
    this.#beforeSend = beforeSend;
    this.#isPlain = !beforeSend && !context.settings.store && !context.outcome;
    this.#inbox = new Inbox({
      transform: afterReceive && ((value) => afterReceive(value, this.#hookContext)),
      drained: (receiver) => this.#drained(receiver),
      failed: (cause) => this.#failed(cause),
    });
    if (lanes.receiver) this.#inbox.attach(lanes.receiver);
  }

  get sentCount(): number {
    return this.#sentBefore + this.#sender.position;
  }

  get receivedCount(): number {
    const { receiver } = this.#lanes;
    return this.#receivedBefore + (receiver ? receiver.position - receiver.dropped : 0);
  }

  get dropped(): number {
    return this.#sender.dropped + (this.#lanes.receiver?.dropped ?? 0);
  }

  send(value: unknown): Promise<void> {
    const sender = this.#sender;
    if (this.#isPlain && sender.appendBytes(value)) return RESOLVED;
    try {
      if (this.#beforeSend && this.#isOpen) value = this.#beforeSend(value, this.#hookContext);
      if (!this.#isOpen) return this.#refusal();
      sender.append(value);
    } catch (error) {
      return Promise.reject(error);
    }
    if (sender.commitPoint <= sender.commitsDone && this.#hasRoom) return RESOLVED;
    return this.#wait(this.#sends, sender.commitPoint);
  }

  flush(): Promise<void> {
    const { position, acknowledged } = this.#sender;
    if (acknowledged === position) return RESOLVED;
    const flushed = this.#wait(this.#flushes, position);
    this.#sender.want();
    this.#release();
    return flushed;
  }

  end(): Promise<void> {
    this.#endWasCalled = true;
    if (!this.#context.outcome) this.#sender.end();
    return this.flush();
  }

  [Symbol.asyncIterator](): AsyncIterableIterator<unknown> {
    this.isRead = true;
    return this.#inbox.iterator();
  }

  get readable(): ReadableStream<unknown> {
    if (this.#readable) return this.#readable;
    const iterator = this[Symbol.asyncIterator]();
    let cancelled = false;
    return this.#readable = new ReadableStream({
      async pull(controller) {
        const { done, value } = await iterator.next();
        if (cancelled) return;
        if (done) controller.close();
        else controller.enqueue(value);
      },
      cancel: async () => {
        cancelled = true;
        this.#readable = undefined;
        await iterator.return!();
      },
    }, { highWaterMark: 0 });
  }

  get writable(): WritableStream<unknown> {
    return this.#writable ??= new WritableStream({
      write: (value) => this.send(value),
      close: () => this.end(),
      // A source that failed must not look to the peer like one that finished.
      abort: (reason) => {
        // A stored session can go on from `sentCount`, so it just gets a fresh stream.
        if (this.#context.settings.store) this.#writable = undefined;
        else if (this.name === "") this.#context.session.abort(reason);
        else if (!this.#context.outcome) this.#sender.end(true);
      },
    });
  }

  /** Carries on the counts of a stored client's earlier sessions. */
  countFrom(sent: number, received: number): void {
    this.#sentBefore = sent;
    this.#receivedBefore = received;
  }

  /** Stops the loops that have begun, for good and without a word, so that new ones can take over. */
  supersedeLoops(): void {
    this.#inbox.supersede();
    this.#readable = undefined;
  }

  /** Ends every loop now, whatever is unread. */
  interrupt(close: Close): void {
    this.#inbox.interrupt(close);
  }

  /** The peer has opened its lane. */
  attach(receiver: Receiver): void {
    this.#inbox.attach(receiver);
  }

  /** The session's state has changed, so whatever waits on this channel looks again. */
  refresh(): void {
    if (this.#context.outcome) this.#isPlain = false;
    this.#release();
    this.#inbox.poll();
  }

  get #isOpen(): boolean {
    return !this.#sender.ended && !this.#context.outcome;
  }

  get #hasRoom(): boolean {
    if (this.#sender.hasRoom) return true;
    const { peerStopped, budget } = this.#context.core.lanes;
    if (!peerStopped || budget.unread.bytes === 0) return false;
    // A closing peer never makes room again. If this side's reader is the one that waits here, as in
    // an echo, the peer's last messages could never be delivered. So taking one earns a window.
    const { buffered } = this.#sender;
    const taken = budget.receivedMessages;
    if (this.#extraRoom?.taken !== taken) {
      this.#extraRoom = { bytes: buffered + budget.agreed.windowBytes, taken };
    }
    return buffered < this.#extraRoom.bytes && budget.sending.bytes < budget.sessionBytes / 2;
  }

  #refusal(): Promise<void> {
    const { loss } = this.#context;
    if (loss && !this.#sender.ended) {
      const { promise, reject } = this.#newPromise();
      reject(loss);
      return promise;
    }
    const what = this.name === "" ? "the session" : `channel "${this.name}"`;
    const state = this.#context.outcome || this.#context.core.lanes.stopped
      ? "the session is closed"
      : `this side has ended ${what}`;
    const error = new SessionClosedError(`cannot send: ${state}${this.#context.unreadAdvice()}`);
    // Unless it is the application's own mistake, a peer or a shutdown can cause this at any moment.
    const mistake = this.#endWasCalled || this.#context.closeWasCalled;
    return mistake ? Promise.reject(error) : handled(Promise.reject(error));
  }

  /** Those that wait for the same position share a promise. */
  #wait(waiters: Waiter[], position: number): Promise<void> {
    const last = waiters.at(-1);
    if (last?.position === position) return last.promise;
    const waiter = { ...this.#newPromise(), position };
    waiters.push(waiter);
    return waiter.promise;
  }

  #newPromise(): PromiseWithResolvers<void> {
    return WatchedPromise.create((loss) => this.#context.heardOf(loss));
  }

  #release(): void {
    const sender = this.#sender;
    const { outcome, core } = this.#context;
    if (this.#sends.length > 0 && this.#hasRoom) resolveUpTo(this.#sends, sender.commitsDone);
    if (this.#flushes.length > 0) resolveUpTo(this.#flushes, sender.acknowledged);
    const doomed = outcome
      ? [this.#sends, this.#flushes]
      : core.lanes.peerStopped
      ? [this.#flushes]
      : [];
    for (const waiters of doomed) {
      if (waiters.length === 0) continue;
      const loss = outcome ? this.#context.loss : this.#context.lossToCome();
      for (const waiter of waiters.splice(0)) loss ? waiter.reject(loss) : waiter.resolve();
    }
  }

  #drained(receiver: Receiver | undefined): Close | undefined {
    const { outcome, core } = this.#context;
    if (receiver?.hasUnread) return;
    if (receiver?.ended || core.lanes.stopped || outcome?.reason === "closed") {
      this.sawEnd = true;
      if (!receiver?.broken) return "done";
      return { error: new HoldfastError(`the peer aborted its side of channel "${this.name}"`) };
    }
    if (outcome) return { error: this.#lossForLoop() };
  }

  /** The message stays unacknowledged, and the end of the session hands it back to its sender. */
  #failed(cause: unknown): unknown {
    const { core, outcome } = this.#context;
    if (outcome) return cause;
    const broke = cause instanceof ProtocolError;
    core.end(
      broke
        ? { reason: "protocol", message: messageOf(cause), cause }
        : { reason: "aborted", message: "afterReceive threw", cause },
    );
    return this.#lossForLoop();
  }

  #lossForLoop(): SessionLostError | undefined {
    const context = this.#context;
    context.heardOf(context.loss);
    return context.loss;
  }
}

function resolveUpTo(waiters: Waiter[], position: number): void {
  let count = 0;
  while (count < waiters.length && waiters[count].position <= position) waiters[count++].resolve();
  waiters.splice(0, count);
}

import type { Encoded } from "../../codec/encode.ts";
import { EncodedRun } from "../../codec/encoded_run.ts";
import {
  BufferFullError,
  count,
  HoldfastError,
  messageOf,
  SessionClosedError,
} from "../../errors.ts";
import type { ChannelLanes } from "../../session/lanes/lanes.ts";
import { type Receiver, SKIP } from "../../session/lanes/receiver.ts";
import type { Sender } from "../../session/lanes/sender.ts";
import { checkBoolean, checkNumber, checkSignal } from "../api/checks.ts";
import { checkOptions } from "../api/option_names.ts";
import { refusal, reportedPromise } from "../unawaited.ts";
import { type Close, Inbox, type InboxOwner, type Transform } from "./inbox.ts";
import type { HookContext } from "../api/option_types.ts";
import { withOwnBytes } from "./own_bytes.ts";
import { handled, RESOLVED } from "../promises.ts";
import type { BatchOptions, Channel, MessagesOptions } from "../api/session_types.ts";
import type { Settings } from "../api/settings.ts";
import type { SessionHost } from "../session_host.ts";

/** The reason is often an error of the source of a pipe, whose text may be private. */
const WRITABLE_ABORTED = "its writable was aborted";

interface Waiter extends PromiseWithResolvers<void> {
  position: number;
}

export class OpenChannel implements Channel, InboxOwner {
  readonly name: string;
  /** Whether the application has begun to read, and whether it has seen the end. */
  isRead = false;
  sawEnd = false;
  readonly #host: SessionHost;
  readonly #lanes: ChannelLanes;
  readonly #sender: Sender;
  #madeHookContext: HookContext | undefined;
  readonly #beforeSend: Settings["beforeSend"];
  readonly #inbox: Inbox;
  /** Sends that wait for room or for a commit, and flushes. Each is in order of position. */
  #sends: Waiter[] | undefined;
  #flushes: Waiter[] | undefined;
  #endWasCalled = false;
  /** While the peer is closing: how much may be buffered, and how many messages that is for. */
  #extraRoom: { bytes: number; taken: number } | undefined;
  /** Whether it has loops that are not a method's. */
  #handlerReads = false;
  #rejectedTo = 0;
  #sentBefore = 0;
  #receivedBefore = 0;
  #readable: ReadableStream<unknown> | undefined;
  #writable: WritableStream<unknown> | undefined;

  constructor(lanes: ChannelLanes, host: SessionHost) {
    const { beforeSend } = host.settings;
    this.name = lanes.name;
    this.#host = host;
    this.#lanes = lanes;
    this.#sender = lanes.sender;
    this.#sender.writer = this;
    this.#beforeSend = beforeSend;
    this.#inbox = new Inbox(this, host.throttle);
    if (lanes.receiver) this.#inbox.attach(lanes.receiver);
  }

  get sentCount(): number {
    return this.#sentBefore + this.#sender.position;
  }

  get receivedCount(): number {
    const { receiver } = this.#lanes;
    const taken = receiver ? receiver.position - receiver.dropped : 0;
    return this.#receivedBefore + taken - Number(this.#inbox.hasSkippedAhead);
  }

  get dropped(): number {
    return this.#sender.dropped + (this.#lanes.receiver?.dropped ?? 0);
  }

  get hasReader(): boolean {
    return this.#inbox.openLoops > 0;
  }

  send(value: unknown): Promise<void> {
    const sender = this.#sender;
    if (!this.#beforeSend && sender.appendBytes(value)) return RESOLVED;
    try {
      if (this.#beforeSend && this.#isOpen) value = this.#beforeSend(value, this.#hookContext);
      if (!this.#isOpen) return this.#refusal();
      sender.append(value);
    } catch (error) {
      return Promise.reject(error);
    }
    return this.#accepted();
  }

  sendAll(values: readonly unknown[]): Promise<void> {
    const run = new EncodedRun();
    try {
      if (!Array.isArray(values)) {
        throw new TypeError(
          `sendAll takes an array, not ${Object.prototype.toString.call(values)}`,
        );
      }
      if (this.#isOpen) this.#encodeAll(values, run);
      if (!this.#isOpen) return this.#refusal();
      if (run.ends.length === 0) return RESOLVED;
      this.#sender.appendRun(run);
    } catch (error) {
      return Promise.reject(error);
    } finally {
      run.clear();
    }
    return this.#accepted();
  }

  /** Like `send`, for values that have been through `beforeSend`. */
  sendEncoded(values: Encoded[]): Promise<void> {
    if (values.length > 0 && !this.#isOpen) return this.#refusal();
    for (const value of values) this.#sender.append(value);
    // With no values, there would be no commit to wait for.
    this.#sender.log?.changed(true);
    const accepted = this.#accepted();
    this.progressed();
    return accepted;
  }

  flush(): Promise<void> {
    const { position, acknowledged } = this.#sender;
    if (acknowledged === position) return RESOLVED;
    const flushed = this.#wait(this.#flushes ??= [], position);
    this.#sender.want();
    this.progressed();
    return flushed;
  }

  end(): Promise<void> {
    this.#endWasCalled = true;
    if (!this.#host.life.outcome) this.#sender.end();
    return this.flush();
  }

  [Symbol.asyncIterator](): AsyncIterableIterator<unknown> {
    return this.#startLoop(this.#afterReceive());
  }

  messages(options: MessagesOptions = {}): AsyncIterableIterator<unknown> {
    checkOptions("messages", options, ["signal", "reuse"]);
    return this.#startLoop(this.#afterReceive(), options);
  }

  batches(options: BatchOptions = {}): AsyncIterableIterator<unknown[]> {
    checkOptions("batches", options, ["maxMessages", "signal", "reuse"]);
    const { maxMessages = Infinity } = options;
    const batch = Math.floor(checkNumber("maxMessages", maxMessages, 1));
    const loop = this.#startLoop(this.#afterReceive(), options, batch);
    return loop as AsyncIterableIterator<unknown[]>;
  }

  get readable(): ReadableStream<unknown> {
    if (this.#readable) return this.#readable;
    // A stream's consumer may transfer its chunks, as byte streams do.
    const hook = this.#afterReceive();
    const iterator = this.#startLoop(hook ? (value) => hook(withOwnBytes(value)) : withOwnBytes);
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
      abort: (cause) => {
        const { life, storage } = this.#host;
        // A stored session can go on from `sentCount`, so it just gets a fresh stream.
        if (storage) this.#writable = undefined;
        else if (this.name === "") {
          life.end({ reason: "aborted", message: WRITABLE_ABORTED, cause });
        } else if (!life.outcome) this.#sender.end(true);
      },
    });
  }

  /** Carries on the counts of a stored client's earlier sessions. */
  countFrom(sent: number, received: number): void {
    this.#sentBefore = sent;
    this.#receivedBefore = received;
  }

  /**
   * A stored `onSession` has thrown. Its loops get no more, and its next run starts from the first
   * unfinished message.
   */
  handlerFailed(): void {
    if (!this.#handlerReads) return;
    this.#handlerReads = false;
    this.#readable = undefined;
    this.#inbox.supersede();
    this.#lanes.receiver?.log?.retake();
    this.#inbox.poll();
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
    this.progressed();
    this.#inbox.poll();
  }

  #encodeAll(values: readonly unknown[], run: EncodedRun): void {
    const { agreed, own, sessionBytes } = this.#host.life.lanes.budget;
    const beforeSend = this.#beforeSend;
    for (let index = 0; index < values.length; index++) {
      const value = beforeSend ? beforeSend(values[index], this.#hookContext) : values[index];
      try {
        run.add(value, agreed.maxMessageBytes, own.useToJSON);
      } catch (error) {
        (error as Error).message = `message ${index} of sendAll: ${messageOf(error)}`;
        throw error;
      }
      if (run.length <= sessionBytes) continue;
      throw new BufferFullError(
        `these messages are over ${count(sessionBytes)} bytes together (send fewer at a time)`,
      );
    }
  }

  /** What a send returns once its messages are on the lane. */
  #accepted(): Promise<void> {
    const { log } = this.#sender;
    return !log && this.#hasRoom ? RESOLVED : this.#wait(this.#sends ??= [], log?.nextCommit ?? 0);
  }

  #afterReceive(): Transform {
    const { afterReceive } = this.#host.settings;
    return afterReceive && ((value) => {
      const receiver = this.#lanes.receiver!;
      try {
        return afterReceive(value, this.#hookContext);
      } catch (cause) {
        // A hook that has closed the session has left the message to its sender.
        if (!receiver.hasUnread) return SKIP;
        // A handler that runs again meets the rest of its batch again.
        if (receiver.position >= this.#rejectedTo) {
          this.#host.exchange.openRejections().add(receiver, cause);
        }
        this.#rejectedTo = Math.max(this.#rejectedTo, receiver.position + 1);
        return SKIP;
      }
    });
  }

  #startLoop(
    transform: Transform,
    { signal, reuse }: MessagesOptions = {},
    batch?: number,
  ): AsyncIterableIterator<unknown> {
    checkSignal(signal);
    checkBoolean("reuse", reuse);
    const { endpoint: { methodScope }, session } = this.#host;
    const inMethod = methodScope?.getStore() === session.id;
    this.isRead = true;
    this.#handlerReads ||= !inMethod;
    return this.#inbox.iterator(transform, { outlivesSupersede: inMethod, signal, batch, reuse });
  }

  get #hookContext(): HookContext {
    return this.#madeHookContext ??= { session: this.#host.session, channel: this.name };
  }

  get #isOpen(): boolean {
    return !this.#sender.ended && !this.#host.life.outcome;
  }

  get #hasRoom(): boolean {
    if (this.#sender.hasRoom) return true;
    const { peerClosing, lanes: { budget } } = this.#host.life;
    if (!peerClosing || budget.unread === 0) return false;
    // A closing peer never makes room again. An echo would wait here for ever, and never read the
    // peer's last messages. So each message that the application takes allows one more window.
    const { buffered } = this.#sender;
    const taken = budget.receivedMessages;
    if (this.#extraRoom?.taken !== taken) {
      this.#extraRoom = { bytes: buffered + budget.agreed.windowBytes, taken };
    }
    return buffered < this.#extraRoom.bytes && budget.sending < budget.sessionBytes / 2;
  }

  #refusal(): Promise<void> {
    const { life, loss, storage } = this.#host;
    const report = (error: unknown): void => loss.sendFailed(error, false);
    if (loss.error && !this.#sender.ended) return refusal(loss.error, report);
    const what = this.name === "" ? "the session" : `channel "${this.name}"`;
    const state = life.outcome || life.closing
      ? "the session is closed"
      : `this side has ended ${what}`;
    const error = new SessionClosedError(`cannot send: ${state}${storage?.unreadAdvice ?? ""}`);
    // Unless it is the application's own mistake, a peer or a shutdown can cause this at any moment.
    const mistake = this.#endWasCalled || this.#host.closeWasCalled;
    return mistake ? Promise.reject(error) : refusal(error, report);
  }

  /** Those that wait for the same position share a promise. */
  #wait(waiters: Waiter[], position: number): Promise<void> {
    const last = waiters.at(-1);
    if (last?.position === position) return last.promise;
    // A loss hands back what was waiting, but a suspension can leave a send out of the store.
    if (waiters === this.#sends && this.#sender.log) {
      const waiter = reportedPromise((error) => this.#host.loss.sendFailed(error, true));
      waiters.push({ ...waiter, position });
      return waiter.promise;
    }
    const waiter = Promise.withResolvers<void>();
    waiters.push({ ...waiter, position });
    return handled(waiter.promise);
  }

  progressed(): void {
    const sender = this.#sender;
    const { outcome, peerClosing } = this.#host.life;
    const sends = this.#sends;
    if (sends?.length && this.#hasRoom) resolveUpTo(sends, sender.log?.lastCommit ?? 0);
    if (this.#flushes?.length) resolveUpTo(this.#flushes, sender.acknowledged);
    if (outcome) this.#giveUp(sends);
    if (outcome || peerClosing) this.#giveUp(this.#flushes);
  }

  #giveUp(waiters: Waiter[] | undefined): void {
    if (!waiters?.length) return;
    const { life, loss } = this.#host;
    const error = life.outcome ? loss.error : loss.foresee();
    for (const waiter of waiters.splice(0)) error ? waiter.reject(error) : waiter.resolve();
  }

  drained(receiver: Receiver | undefined): Close | undefined {
    const { outcome, closing } = this.#host.life;
    if (receiver?.hasUnread) return;
    if (receiver?.ended || closing || outcome?.reason === "closed") {
      this.sawEnd = true;
      if (!receiver?.arrivals.broken) return "done";
      return { error: new HoldfastError(`the peer aborted its side of channel "${this.name}"`) };
    }
    if (outcome) return { error: this.#host.loss.error };
  }

  /** The message stays unacknowledged, and the end of the session hands it back to its sender. */
  failed(cause: unknown): unknown {
    const { life, loss } = this.#host;
    if (life.outcome) return cause;
    life.breakOff(cause);
    return loss.error;
  }

  get allowsOneLoop(): boolean {
    return this.#host.settings.store !== undefined;
  }

  secondLoop(): TypeError {
    return new TypeError(
      `channel "${this.name}" has a loop already, and with a store it can have only one ` +
        "(end that loop first, or use batches to work on several messages at a time)",
    );
  }
}

function resolveUpTo(waiters: Waiter[], position: number): void {
  let done = 0;
  while (done < waiters.length && waiters[done].position <= position) waiters[done++].resolve();
  waiters.splice(0, done);
}

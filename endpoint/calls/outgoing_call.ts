import { encode, Encoded } from "../../codec/encode.ts";
import { inspectedItems } from "../../codec/inspect.ts";
import { CallLostError, messageOf } from "../../errors.ts";
import type { Clock, Timer } from "../../session/clock.ts";
import type { Receiver } from "../../session/lanes/receiver.ts";
import { onAbort } from "../abort.ts";
import { checkNumber, isPlainObject } from "../api/checks.ts";
import { checkOptions } from "../api/option_names.ts";
import type { CallOptions } from "../api/session_types.ts";
import type { AnySession, Settings } from "../api/settings.ts";
import { type Close, Inbox } from "../channels/inbox.ts";
import type { SessionHost } from "../session_host.ts";
import {
  FOLLOW,
  isAsyncIterable,
  Kind,
  nameFields,
  type QUEUED,
  STREAMS_INPUT,
  STREAMS_OUTPUT,
} from "./envelope.ts";
import {
  breakOff,
  closeUnread,
  discard,
  guardItems,
  hookFor,
  type StreamWriter,
} from "./streams.ts";

const CALL_OPTIONS = ["signal", "timeoutMs", "metadata"];

/** All that it takes to make a call, which a client has even between sessions. */
export interface Surroundings {
  readonly settings: Settings;
  readonly session?: AnySession;
  readonly life: { clock: Clock };
}

/** What makes a call a follow or a queued call. */
export interface CallForm {
  /** Stands for the method's name, which then comes after the metadata, before the `place`. */
  readonly name: typeof FOLLOW | typeof QUEUED;
  readonly place: unknown[];
  /** Takes what the callee says of where a follow stands. */
  standsAt?(start: unknown, after: unknown): void;
}

/** What has taken a call on: a session, or a waiting room. */
export interface CallOwner {
  readonly surroundings: Surroundings;
  /** Present in a session, and so for any call that has started. */
  readonly host?: SessionHost;
  submit(call: OutgoingCall): void;
  /** Nobody waits for the call any more. */
  withdraw(call: OutgoingCall): void;
}

/** Finds the session for a call: at first, and again if the call comes back not started. */
export interface CallRouter {
  current(): CallOwner;
  /** Absent if calls stay with their session. Returns nothing if there is no session to move to. */
  next?(failed: SessionHost): CallOwner | undefined;
  /** Whether a follow that was lost there is made again. */
  outlives(failed: SessionHost): boolean;
}

/** One call as its caller sees it, from its options to its outcome. */
export class OutgoingCall {
  readonly method: string;
  readonly router: CallRouter;
  readonly form: CallForm | undefined;
  readonly follow: boolean;
  owner!: CallOwner;
  /** The envelope, or its `Encoded` form once it has had to wait. */
  request: unknown;
  requestItems = 0;
  /** What it counts for: in bytes while it waits, and in weight once it has started. */
  share = 0;
  /** Known once the request is on the lane. */
  id: number | undefined;
  input: AsyncIterable<unknown> | undefined;
  inputWriter: StreamWriter | undefined;
  /** Whether the application has its outcome, or has given up. */
  settled = false;
  #result: PromiseWithResolvers<unknown> | undefined;
  #inbox: Inbox | undefined;
  #output: Receiver | undefined;
  #close: Close | undefined;
  #stopListening: (() => void) | undefined;
  #timer: Timer | undefined;
  #observer: ((error?: unknown) => void) | undefined;

  constructor(router: CallRouter, method: string, form?: CallForm) {
    this.form = form;
    this.follow = form?.name === FOLLOW;
    this.router = router;
    this.method = method;
  }

  call(input: unknown, options?: CallOptions): Promise<unknown> {
    const { promise } = this.#result = Promise.withResolvers();
    this.#start(0, input, options);
    return promise;
  }

  stream(input: unknown, options?: CallOptions): AsyncIterableIterator<unknown> {
    const inbox = this.#inbox = new Inbox({
      drained: (receiver) => this.#drained(receiver),
      failed: (cause) => breakOff(this.owner.host!, cause),
      left: () => this.#cancel("done"),
    });
    const items = inbox.iterator(
      guardItems((item) => this.#afterReceive(item), (error) => this.abort(error)),
    );
    let started = false;
    // A stream that nobody reads would hold its place for ever, so reading is what starts it.
    const iterator: AsyncIterableIterator<unknown> = {
      [Symbol.asyncIterator]: () => iterator,
      return: () => items.return!(),
      next: () => {
        if (!started && !this.settled) this.#start(STREAMS_OUTPUT, input, options);
        started = true;
        return items.next();
      },
    };
    return iterator;
  }

  /** Encodes the request, so that later changes to the input do not reach it. */
  capture(maxBytes: number, useToJSON: boolean | undefined): void {
    if (this.request instanceof Encoded) return;
    this.request = new Encoded(encode(this.request, maxBytes, useToJSON));
    this.requestItems = inspectedItems();
  }

  /** The callee has opened the lane of the results. Returns whether they are wanted. */
  attachOutput(receiver: Receiver): boolean {
    if (!this.#inbox || this.#output || this.settled) return false;
    this.#output = receiver;
    this.#inbox.throttle = this.owner.host!.throttle;
    this.#inbox.attach(receiver);
    return true;
  }

  succeed(value: unknown): void {
    if (this.settled) return;
    try {
      this.#result?.resolve(this.#afterReceive(value));
      this.#settle("done");
    } catch (error) {
      this.fail(error);
    }
  }

  /** A stream throws this after the items that have arrived, unless they will be asked for again. */
  fail(error: unknown): void {
    if (this.follow && error instanceof CallLostError) this.#dropOutput({ error });
    this.#settle({ error });
  }

  /** Gives up on the call at once. */
  abort(error: unknown): void {
    this.#cancel({ error });
  }

  #start(shape: number, input: unknown, options: CallOptions | undefined): void {
    let { signal, timeoutMs, metadata } = options ?? {};
    if (isAsyncIterable(input)) this.input = input;
    try {
      if (options) checkOptions(shape ? "stream" : "call", options, CALL_OPTIONS);
      if (typeof this.method !== "string") {
        throw new TypeError(`a method's name must be a string, not ${messageOf(this.method)}`);
      }
      if (metadata !== undefined && !isPlainObject(metadata)) {
        throw new TypeError("metadata must be a plain object");
      }
      signal?.throwIfAborted();
      const { surroundings } = this.owner = this.router.current();
      const { telemetry, beforeSend } = surroundings.settings;
      if (telemetry) metadata = { ...metadata };
      this.#observer = telemetry?.calling(surroundings.session, this.method, metadata!);
      if (this.input) {
        shape |= STREAMS_INPUT;
        input = undefined;
      } else if (beforeSend && (!this.form || this.follow)) {
        // A queued call has been through the hook already.
        input = hookFor(surroundings, "beforeSend", this.method)!(input);
      }
      this.request = this.#envelope(shape, input, metadata);
      if (timeoutMs !== undefined) {
        const { clock } = surroundings.life;
        this.#timer = clock.after(checkNumber("timeoutMs", timeoutMs, 0), () => {
          const message = `call to "${this.method}" timed out after ${timeoutMs} ms`;
          this.abort(new DOMException(message, "TimeoutError"));
        });
      }
      this.#stopListening = signal && onAbort(signal, (reason) => this.abort(reason));
      this.owner.submit(this);
    } catch (error) {
      this.fail(nameFields(error, { 3: "input", 4: "metadata" }));
    }
  }

  #envelope(shape: number, input: unknown, metadata: object | undefined): unknown[] {
    const { form, method } = this;
    if (form) return [Kind.REQUEST, shape, form.name, input, metadata ?? {}, method, ...form.place];
    if (metadata) return [Kind.REQUEST, shape, method, input, metadata];
    return [Kind.REQUEST, shape, method, input];
  }

  #afterReceive(value: unknown): unknown {
    const hook = hookFor(this.owner.surroundings, "afterReceive", this.method);
    return hook ? hook(value) : value;
  }

  #dropOutput(close: Close): void {
    this.#inbox?.interrupt(close);
    if (this.#output) discard(this.#output, this.owner.host!);
  }

  #cancel(close: Close): void {
    this.#dropOutput(close);
    if (this.settled) return;
    this.#settle(close);
    this.owner?.withdraw(this);
  }

  #settle(close: Close): void {
    if (this.settled) return;
    this.settled = true;
    this.#close = close;
    if (this.input && !mayRetry(close)) closeUnread(this.input);
    this.request = this.input = undefined;
    this.#timer?.cancel();
    this.#stopListening?.();
    this.inputWriter?.stop();
    this.#observer?.(close === "done" ? undefined : close.error);
    if (close !== "done") this.#result?.reject(close.error);
    this.#inbox?.poll();
  }

  #drained(receiver: Receiver | undefined): Close | undefined {
    if (receiver?.hasUnread) return;
    // A clean end is success, so the loop need not wait for the verdict that follows it.
    if (receiver?.ended && !receiver.arrivals.broken) return "done";
    // After the callee has restarted, more items can follow the verdict.
    if (receiver && this.#close) discard(receiver, this.owner.host!);
    return this.#close;
  }
}

/** A call that did not start leaves its input stream untouched, so that it can be made again. */
function mayRetry(close: Close): boolean {
  return close !== "done" && close.error instanceof CallLostError &&
    close.error.outcome === "not-started";
}

import { HoldfastError, ProtocolError } from "../../errors.ts";
import type { Timer } from "../../session/clock.ts";
import type { Receiver } from "../../session/lanes/receiver.ts";
import type { CallContext, Middleware } from "../api/option_types.ts";
import type { Protocol, Side } from "../api/protocol_types.ts";
import type { AnySession, Settings } from "../api/settings.ts";
import { Inbox, type Transform } from "../channels/inbox.ts";
import { guard } from "../promises.ts";
import type { SessionHost } from "../session_host.ts";
import {
  faultOfCursor,
  FOLLOW,
  isAsyncIterable,
  outputLane,
  QUEUED,
  STREAMS_INPUT,
  STREAMS_OUTPUT,
} from "./envelope.ts";
import { BadCallError, badResult, isAbort, isDeliberate } from "./failures.ts";
import { follows } from "./follow_position.ts";
import { breakOff, closeUnread, discard, guardItems, hookFor, StreamWriter } from "./streams.ts";

type AnyContext = CallContext<Protocol, Side>;
type Metadata = AnyContext["metadata"];

/** A request's size, and what it counts for against the limit of the protocol and against memory. */
type CallCost = { size: number; weight: number; heldBytes: number };

/** Runs a method inside its middleware. With none, that is a plain call. */
export function invoke(
  settings: Pick<Settings, "methods" | "middleware">,
  context: AnyContext,
  index = 0,
): unknown {
  const middleware: Middleware<Protocol, Side> | undefined = settings.middleware?.[index];
  if (!middleware) return settings.methods![context.method](context.input, context);
  return middleware(context, () => {
    try {
      return Promise.resolve(invoke(settings, context, index + 1));
    } catch (error) {
      return Promise.reject(error);
    }
  });
}

/** The context that the application sees. Most methods never look at `signal`, so it is made late. */
export class MethodContext implements AnyContext {
  readonly session: AnySession;
  readonly method: string;
  input: unknown;
  readonly metadata: Metadata;
  declare after?: string;
  declare id?: string;
  readonly #call: IncomingCall;

  constructor(call: IncomingCall, session: AnySession, input: unknown, metadata: Metadata) {
    this.#call = call;
    this.session = session;
    this.method = call.method;
    this.input = input;
    this.metadata = metadata;
  }

  static hostOf(context: MethodContext): SessionHost {
    return context.#call.host;
  }

  get signal(): AbortSignal {
    return this.#call.signal;
  }

  get draining(): AbortSignal {
    return this.#call.draining;
  }
}

/** One call as its callee runs it. */
export class IncomingCall {
  readonly host: SessionHost;
  readonly id: number;
  readonly size: number;
  readonly weight: number;
  readonly heldBytes: number;
  readonly streamsInput: boolean;
  readonly streamsOutput: boolean;
  readonly method: string;
  readonly follows: boolean;
  /** For a follow or a queued call: `FOLLOW` or `QUEUED`, and the request's fields after the method. */
  readonly form: [name: unknown, place: unknown[]] | undefined;
  /** Where it is in its life. An abandoned call has had its verdict, though its method runs on. */
  stage: "queued" | "running" | "concluded" | "abandoned" = "queued";
  /** Once it is a cancelled stream, how long its method has left to stop. */
  grace: Timer | undefined;
  cancelled: { reason: unknown } | undefined;
  /** Whether it is a follow that this side has cancelled, or a queued call that was out of turn. */
  isStopped = false;
  /** The encoded size of its result, once it has one. */
  resultBytes: number | undefined;
  /** Absent once the call has a result. */
  context: AnyContext | undefined;
  #controller: AbortController | undefined;
  #draining: AbortController | undefined;
  #inbox: Inbox | undefined;
  #input: Receiver | undefined;
  #output: StreamWriter | undefined;
  #hasWritten = false;

  constructor(host: SessionHost, id: number, request: unknown[], cost: CallCost) {
    const [, shape, name, input, metadata = {}] = request;
    const hasForm = request.length > 5 && (name === FOLLOW || name === QUEUED);
    if (hasForm) this.form = [name, request.slice(6)];
    this.follows = hasForm && name === FOLLOW;
    const method = hasForm ? request[5] : name;
    if (typeof method !== "string" || typeof metadata !== "object" || metadata === null) {
      throw new ProtocolError("a request has no valid method name or metadata");
    }
    this.host = host;
    this.id = id;
    this.size = cost.size;
    this.weight = cost.weight;
    this.heldBytes = cost.heldBytes;
    this.streamsInput = ((shape as number) & STREAMS_INPUT) !== 0;
    this.streamsOutput = ((shape as number) & STREAMS_OUTPUT) !== 0;
    this.method = method;
    const context = new MethodContext(this, host.session, input, metadata as Metadata);
    if (this.follows) context.after = request[6] as string ?? undefined;
    this.context = context;
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.follows) follows.set(this.#controller.signal, this);
    if (this.cancelled) this.#controller.abort(this.cancelled.reason);
    return this.#controller.signal;
  }

  get draining(): AbortSignal {
    const { endpoint: { isDraining }, life } = this.host;
    this.#draining ??= new AbortController();
    if (isDraining || life.closing || life.peerClosing || life.outcome) this.warn();
    return this.#draining.signal;
  }

  /** Whether its method, once cancelled, is waiting for something with no way to hear of that. */
  get cannotHearCancel(): boolean {
    return this.#controller === undefined && !this.#hasWritten;
  }

  /** Resolves once the caller has read the end of any stream of results. */
  async outputDelivered(): Promise<void> {
    await this.#output?.delivered();
  }

  /** Tells this side's application of a failure, unless that is only the method obeying its signal. */
  report(error: unknown): void {
    const { cancelled, method } = this;
    const { settings: { onCallError, report }, session } = this.host;
    if (error instanceof BadCallError || (cancelled && isAbort(error, cancelled.reason))) return;
    // A call whose result had to wait has let go of its input.
    const context = this.context ?? new MethodContext(this, session, undefined, {});
    if (onCallError) guard(() => onCallError(error, context), (thrown) => report(thrown, session));
    else if (!isDeliberate(error)) console.error(`Holdfast: method "${method}" failed:`, error);
  }

  /** Returns the result as it is to be sent, or a promise of it. */
  run(): unknown {
    const host = this.host, context = this.context!;
    const inTurn = this.form?.[0] === QUEUED && host.endpoint.inTurn;
    return inTurn ? inTurn(host, this, this.form![1], context) : this.runNow();
  }

  runNow(): unknown {
    const { telemetry } = this.host.settings;
    const context = this.context!;
    return telemetry
      ? telemetry.serving(context, async () => await this.#run(context), this.#hasMethod())
      : this.#run(context);
  }

  /** The caller has opened the lane of the input. Returns whether it is wanted. */
  attachInput(receiver: Receiver): boolean {
    if (!this.#inbox || this.#input || this.cancelled) return false;
    this.#input = receiver;
    this.#inbox.attach(receiver);
    return true;
  }

  warn(): void {
    this.#draining?.abort();
  }

  cancel(reason: unknown): void {
    if (this.host.life.outcome) this.#output?.abandon();
    if (this.cancelled) return;
    this.cancelled = { reason };
    this.#output?.stop();
    this.#closeInput(reason);
    this.#controller?.abort(reason);
  }

  /** The method has returned, and may have left some of its input unread. */
  finish(): void {
    // The verdict may wait on a peer that reads nothing, and a decoded input can be 100 times its size.
    this.context = undefined;
    if (this.#inbox) this.#closeInput(new HoldfastError("the call has finished"));
  }

  #closeInput(error: unknown): void {
    this.#inbox?.interrupt({ error });
    if (this.#input) discard(this.#input, this.host);
  }

  #hasMethod(): boolean {
    const { methods } = this.host.settings;
    return !!methods && Object.hasOwn(methods, this.method);
  }

  #run(context: AnyContext): unknown {
    const { settings } = this.host;
    if (!this.#hasMethod()) {
      const name = context.method.slice(0, 100);
      throw new BadCallError(`there is no method named "${name}"`, "unknown-method");
    }
    const fault = this.follows && faultOfCursor(context.after);
    if (fault) throw new BadCallError(fault, "bad-cursor");
    const afterReceive = hookFor(this.host, "afterReceive", context.method);
    if (this.streamsInput) context.input = this.#openInput(afterReceive);
    else if (afterReceive) context.input = afterReceive(context.input);
    const result = invoke(settings, context);
    if (typeof (result as PromiseLike<unknown> | undefined)?.then !== "function") {
      return this.#deliver(result);
    }
    return Promise.resolve(result).then((value) => this.#deliver(value));
  }

  #openInput(transform: Transform): AsyncIterable<unknown> {
    this.#inbox = new Inbox({
      // A broken end is followed by the cancellation that explains it.
      drained: (receiver) => receiver?.ended && !receiver.arrivals.broken ? "done" : undefined,
      failed: (cause) => breakOff(this.host, cause),
    }, this.host.throttle);
    return this.#inbox.iterator(
      transform && guardItems(transform, (error) => this.#closeInput(error)),
    );
  }

  #deliver(result: unknown): unknown {
    const { method } = this;
    if (isAsyncIterable(result) !== this.streamsOutput) {
      if (isAsyncIterable(result)) closeUnread(result);
      const advice = this.streamsOutput
        ? "does not stream its result (use call, or make it an async generator)"
        : "streams its result (use stream)";
      throw new BadCallError(`method "${method}" ${advice}`, "wrong-call-shape");
    }
    const beforeSend = hookFor(this.host, "beforeSend", method);
    if (this.streamsOutput) {
      return this.#streamOutput(result as AsyncIterable<unknown>, beforeSend);
    }
    return beforeSend && !this.cancelled ? beforeSend(result) : result;
  }

  /** The verdict waits until the caller has read the stream, so it cannot overtake the items. */
  async #streamOutput(items: AsyncIterable<unknown>, transform: Transform): Promise<void> {
    if (this.cancelled) return await closeUnread(items);
    if (this.follows) follows.set(items, this);
    const report = (error: unknown): void => this.report(error);
    const { streams } = this.host.exchange;
    const output = this.#output = new StreamWriter(streams, outputLane(this.id), report);
    try {
      await output.write(items, transform);
    } catch (error) {
      if (!error || error !== output.unsendable) throw error;
      report(error);
      throw badResult("item", this.method, error);
    } finally {
      this.#hasWritten = true;
      await output.delivered();
    }
  }
}

import { checkBoolean, checkName, checkSignal } from "../endpoint/api/checks.ts";
import type { Client, QueuedCall } from "../endpoint/api/client_types.ts";
import { checkConfiguration, checkOptions, CONNECT_OPTIONS } from "../endpoint/api/option_names.ts";
import type { ClientOptions } from "../endpoint/api/option_types.ts";
import type { Protocol } from "../endpoint/api/protocol_types.ts";
import type {
  CallOptions,
  FollowOptions,
  MessagesOptions,
  Session,
  SessionStats,
} from "../endpoint/api/session_types.ts";
import { Follow } from "../endpoint/calls/follow.ts";
import { OutgoingCall } from "../endpoint/calls/outgoing_call.ts";
import { GuardedTarget } from "../endpoint/guarded_target.ts";
import { coalesced, guard } from "../endpoint/promises.ts";
import { clientRuntime, type Runtime } from "../endpoint/runtime.ts";
import { refusal, reported } from "../endpoint/unawaited.ts";
import { targetOf } from "./connect.ts";
import type { Target } from "./dialer.ts";
import { readSeries } from "./messages.ts";
import { Series } from "./series.ts";

/**
 * Makes a client that opens a new session after each loss, and moves over its undelivered messages
 * and the calls that had not started. It returns at once, and both wait for a server.
 */
export function createClient<P extends Protocol = Protocol>(
  urls: string | URL | readonly (string | URL)[],
  options: ClientOptions<P> = {},
): Client<P> {
  return createClientOn(clientRuntime(), urls, options as ClientOptions) as unknown as Client<P>;
}

export function createClientOn(
  runtime: Runtime,
  urls: Parameters<typeof createClient>[0],
  options: ClientOptions,
): Client {
  checkConfiguration("createClient", options, [...CONNECT_OPTIONS, "onSession"]);
  return new PublicClient(targetOf(runtime, urls, options));
}

/** Its methods are bound, so that an application can take them off it. */
class PublicClient extends GuardedTarget implements Client {
  readonly #series: Series;

  constructor(target: Target) {
    super();
    const onQueueChanged = coalesced(() => this.dispatchEvent(new Event("outboxchange")));
    const series = this.#series = new Series(target, onQueueChanged);
    series.wake("start");
    let announced = series.state;
    // Later, because a change comes in the middle of the move from one session to the next.
    series.watchers.add(() =>
      queueMicrotask(() => {
        if (announced === series.state) return;
        announced = series.state;
        this.dispatchEvent(new Event("statechange"));
      })
    );
  }

  get state(): Session["state"] {
    return this.#series.state;
  }

  get stats(): SessionStats {
    return this.#series.stats;
  }

  get outbox(): readonly QueuedCall[] {
    return this.#series.queue.list;
  }

  readonly enqueue = ((...args: [string, unknown]) => {
    const { queue, outbox } = this.#series;
    return reported(queue.add(...args), outbox.reportUnawaited);
  }) as Client["enqueue"];

  readonly call = (name: string, input?: unknown, options?: CallOptions): Promise<unknown> =>
    new OutgoingCall(this.#series, name).call(input, options);

  readonly stream = (name: string, input?: unknown, options?: CallOptions): Items =>
    new OutgoingCall(this.#series, name).stream(input, options);

  readonly follow = (name: string, input?: unknown, options?: FollowOptions): Items =>
    new Follow(this.#series, name, input, options);

  readonly send = (value: unknown, options?: { channel?: string }): Promise<void> => {
    try {
      const channel = channelOf("send", options, ["channel"]);
      this.#series.wakeOutbox("send");
      return this.#series.outbox.send(value, channel);
    } catch (error) {
      // A signal can abort at any moment, so that is no mistake of the caller's.
      const isAborted = this.#series.target.options.signal?.aborted;
      return isAborted
        ? refusal(error, this.#series.outbox.reportUnawaited)
        : Promise.reject(error);
    }
  };

  readonly flush = (): Promise<void> => this.#series.flush();

  readonly messages = (options?: MessagesOptions & { channel?: string }): Items => {
    const channel = channelOf("messages", options, ["channel", "signal", "reuse"]);
    checkSignal(options?.signal);
    checkBoolean("reuse", options?.reuse);
    if (this.#series.goesOn && !options?.signal?.aborted) this.#series.wakeOutbox("read");
    return readSeries(this.#series, channel, options ?? {});
  };

  readonly reconnect = (): void => this.#series.reconnect();

  readonly close = (options?: { timeoutMs?: number }): Promise<void> => this.#series.close(options);

  readonly suspend = (): Promise<void> => this.#series.suspend();

  readonly [Symbol.asyncDispose] = (): Promise<void> =>
    this.#series.target.options.store ? this.suspend() : this.close();

  protected override runListener(run: () => unknown): void {
    guard(run, this.#series.target.settings.report);
  }
}

type Items = AsyncIterableIterator<unknown>;

function channelOf(
  method: string,
  options: { channel?: string } | undefined,
  known: string[],
): string {
  if (options === undefined) return "";
  checkOptions(method, options, known);
  const { channel = "" } = options;
  checkName(channel);
  return channel;
}

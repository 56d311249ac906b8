import { checkBoolean, checkName, checkSignal } from "../endpoint/api/checks.ts";
import type { Client, QueuedCall } from "../endpoint/api/client_types.ts";
import { checkOptions, CONNECT_OPTIONS, plainOptions } from "../endpoint/api/option_names.ts";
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
import { ClientSessions } from "./client_sessions.ts";
import { targetOf } from "./connect.ts";
import type { Target } from "./dialer.ts";
import { readAcrossSessions } from "./messages.ts";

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
  options = plainOptions("createClient", options, [...CONNECT_OPTIONS, "onSession"]);
  return new PublicClient(targetOf(runtime, urls, options));
}

/** Its methods are bound, so that an application can take them off it. */
class PublicClient extends GuardedTarget implements Client {
  readonly #sessions: ClientSessions;

  constructor(target: Target) {
    super();
    const onQueueChanged = coalesced(() => this.dispatchEvent(new Event("outboxchange")));
    const sessions = this.#sessions = new ClientSessions(target, onQueueChanged);
    sessions.wake("start");
    let announced = sessions.state;
    // Later, because a change comes in the middle of the move from one session to the next.
    sessions.watchers.add(() =>
      queueMicrotask(() => {
        if (announced === sessions.state) return;
        announced = sessions.state;
        this.dispatchEvent(new Event("statechange"));
      })
    );
  }

  get state(): Session["state"] {
    return this.#sessions.state;
  }

  get stats(): SessionStats {
    return this.#sessions.stats;
  }

  get outbox(): readonly QueuedCall[] {
    return this.#sessions.queue.list;
  }

  readonly enqueue = ((...args: [string, unknown]) => {
    const { queue, outbox } = this.#sessions;
    return reported(queue.add(...args), outbox.reportUnawaited);
  }) as Client["enqueue"];

  readonly call = (name: string, input?: unknown, options?: CallOptions): Promise<unknown> =>
    new OutgoingCall(this.#sessions, name).call(input, options);

  readonly stream = (name: string, input?: unknown, options?: CallOptions): Items =>
    new OutgoingCall(this.#sessions, name).stream(input, options);

  readonly follow = (name: string, input?: unknown, options?: FollowOptions): Items =>
    new Follow(this.#sessions, name, input, options);

  readonly send = (value: unknown, options?: { channel?: string }): Promise<void> => {
    const { outbox, target } = this.#sessions;
    try {
      const channel = channelOf("send", options, ["channel"]);
      this.#sessions.wakeOutbox("send");
      return outbox.send(value, channel);
    } catch (error) {
      // A signal can abort at any moment, so that is no mistake of the caller's.
      const isAborted = target.options.signal?.aborted;
      return isAborted ? refusal(error, outbox.reportUnawaited) : Promise.reject(error);
    }
  };

  readonly flush = (): Promise<void> => this.#sessions.flush();

  readonly messages = (options?: MessagesOptions & { channel?: string }): Items => {
    const channel = channelOf("messages", options, ["channel", "signal", "reuse"]);
    checkSignal(options?.signal);
    checkBoolean("reuse", options?.reuse);
    if (this.#sessions.goesOn && !options?.signal?.aborted) this.#sessions.wakeOutbox("read");
    return readAcrossSessions(this.#sessions, channel, options ?? {});
  };

  readonly reconnect = (): void => this.#sessions.reconnect();

  readonly close = (options?: { timeoutMs?: number }): Promise<void> =>
    this.#sessions.close(options);

  readonly suspend = (): Promise<void> => this.#sessions.suspend();

  readonly [Symbol.asyncDispose] = (): Promise<void> =>
    this.#sessions.target.options.store ? this.suspend() : this.close();

  protected override runListener(run: () => unknown): void {
    guard(run, this.#sessions.target.settings.report);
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

import { onAbort } from "../../endpoint/abort.ts";
import type { Client } from "../../endpoint/api/client_types.ts";
import { checkConfiguration } from "../../endpoint/api/option_names.ts";
import type { Protocol } from "../../endpoint/api/protocol_types.ts";
import { handled } from "../../endpoint/promises.ts";
import { RemoteError } from "../../errors.ts";
import {
  type AnswerName,
  type ChatMethods,
  type ChatTransport,
  STOPPED,
  type UIMessage,
  type UIMessageChunk,
} from "./protocol.ts";

/** What `chatTransport` returns. */
export interface StoppableTransport<Message extends UIMessage = UIMessage>
  extends ChatTransport<Message> {
  /**
   * Stops a chat's answer in every tab. A page that has seen no answer in the chat needs a link for
   * that. The `stop` of `useChat` only stops reading, because an unmount calls that too.
   */
  stop(chatId: string): Promise<void>;
  /** Resolves once the server has what an earlier page left in the outbox. Load the history then. */
  sent(chatId: string): Promise<void>;
}

const STOP_MS = 10_000;

type ChatClient = Client<{ serverMethods: ChatMethods }>;

/** An answer that this page is reading. */
interface Reading extends AnswerName {
  controller: AbortController;
}

interface State {
  readings: Set<Reading>;
  /** By chat, the last answer that this page has asked for or read. */
  answers: Map<string, string>;
  isReplay: boolean;
}

/** A component may make a new transport at each render, so this goes with the client. */
const states = new WeakMap<object, State>();

/**
 * For the `transport` option of `useChat`. A resume gets the answer that is running, or with
 * `resume: "last"` also one that has ended within the hour.
 */
export function chatTransport<P extends Protocol, Message extends UIMessage = UIMessage>(
  given: Client<P>,
  options: { resume?: "running" | "last" } = {},
): StoppableTransport<Message> {
  checkConfiguration("chatTransport", options, ["resume"]);
  const client = given as unknown as ChatClient, { resume = "running" } = options;
  if (typeof client?.enqueue !== "function") {
    throw new TypeError(
      "chatTransport needs a client from createClient; render the chat once there is one",
    );
  }
  if (resume !== "running" && resume !== "last") {
    throw new TypeError(`resume is "${resume}"; it must be "running" or "last"`);
  }
  const state: State = states.get(client) ??
    { readings: new Set(), answers: new Map(), isReplay: true };
  states.set(client, state);

  function read(
    name: AnswerName,
    signal?: AbortSignal,
    { started, messageId }: { started?: Promise<unknown>; messageId?: string } = {},
  ): ReadableStream<UIMessageChunk> {
    const controller = new AbortController(), reading = { ...name, controller };
    const items = client.follow("chat/read", name, { signal: controller.signal });
    const stopListening = signal && onAbort(signal, (reason) => controller.abort(reason));
    const ended = new Promise((resolve) => onAbort(controller.signal, resolve));
    ended.then(() => (stopListening?.(), state.readings.delete(reading)));
    state.readings.add(reading);
    state.answers.set(name.chatId, name.answerId);
    if (signal?.aborted) controller.abort(signal.reason);
    let starting = started && Promise.race([started, ended]);
    return new ReadableStream({
      async pull(stream) {
        try {
          await starting;
          starting = undefined;
          for (let step; !(step = await items.next()).done;) {
            const chunk: UIMessageChunk | null = JSON.parse(step.value.value ?? "null");
            if (chunk?.type === "start" && messageId) chunk.messageId = messageId;
            if (chunk) return stream.enqueue(chunk);
          }
        } catch (error) {
          controller.abort();
          if ((error as RemoteError)?.code !== STOPPED) throw error;
          stream.enqueue({ type: "abort" });
        }
        controller.abort();
        stream.close();
      },
      cancel: () => controller.abort(),
    });
  }

  return {
    get resumeStreamIsReplay() {
      return state.isReplay;
    },
    // deno-lint-ignore require-await -- `async` turns a throw into a rejection.
    async sendMessages({ chatId, messages, trigger, messageId, body, metadata, abortSignal }) {
      const name = { chatId, answerId: crypto.getRandomValues(new Uint32Array(3)).join("-") };
      const queued = client.enqueue("chat/start", {
        ...name,
        messages,
        trigger,
        messageId,
        body,
        metadata,
      });
      const started = queued.then((call) =>
        call.result.catch(async (error) => {
          // `useChat` shows the error, and has its own way to try again.
          if (call.state === "failed") await call.discard().catch(() => {});
          throw error;
        })
      );
      return read(name, abortSignal, { started });
    },
    async reconnectToStream({ chatId, abortSignal: signal }) {
      await outboxSent(client, chatId, signal);
      for await (
        const { answerId, adds, isRunning } of client.follow("chat/last", { chatId }, { signal })
      ) {
        if (!isRunning && (resume === "running" || adds)) break;
        // The SDK empties a message that it resumes, unless that is waiting for a tool's result. So
        // new parts go in a message of their own.
        state.isReplay = adds !== "results";
        return read({ chatId, answerId }, signal, {
          messageId: adds === "parts" ? answerId : undefined,
        });
      }
      return null;
    },
    sent: (chatId) => outboxSent(client, chatId),
    async stop(chatId) {
      if (typeof chatId !== "string") throw new TypeError("stop takes the id of useChat");
      const own = [...state.readings].filter((reading) => reading.chatId === chatId);
      const asked = client.outbox.findLast(({ method, input }) =>
        method === "chat/start" && input.chatId === chatId
      );
      const answerId = state.answers.get(chatId) ??
        (asked?.input as AnswerName | undefined)?.answerId;
      // A plain call passes what is queued. It has a timeout, so that it cannot hit a later answer.
      const isDirect = client.state === "connected" || answerId === undefined;
      const input = { chatId, answerId: own.at(-1)?.answerId };
      const direct = isDirect && handled(client.call("chat/stop", input, { timeoutMs: STOP_MS }));
      if (answerId === undefined) return void await direct;
      await client.enqueue("chat/stop", { chatId, answerId });
      for (const { controller } of own) controller.abort(new RemoteError("stopped", STOPPED));
    },
  };
}

/** Waits for the questions and stops that an earlier page left. It throws the error of one that failed. */
async function outboxSent(client: ChatClient, chatId: string, signal?: AbortSignal): Promise<void> {
  const calls = () =>
    client.outbox.filter(({ method, input }) =>
      method.startsWith("chat/") && input?.chatId === chatId
    );
  const isWaiting = (): boolean =>
    client.state === "connecting" ||
    (client.state !== "closed" && calls().some(({ state }) => state === "waiting"));
  while (isWaiting() && !signal?.aborted) {
    const { promise, resolve } = Promise.withResolvers<unknown>();
    const sources = [[client, "statechange"], [client, "outboxchange"], [signal, "abort"]] as const;
    for (const [target, type] of sources) target?.addEventListener(type, resolve);
    await promise;
    for (const [target, type] of sources) target?.removeEventListener(type, resolve);
  }
  signal?.throwIfAborted();
  const failed = calls().filter(({ state }) => state === "failed");
  await Promise.all(failed.map((call) => call.discard()));
  if (failed.length > 0) throw failed.at(-1)!.error;
}

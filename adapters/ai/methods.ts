import { checkNumber } from "../../endpoint/api/checks.ts";
import type { Feed, FeedItem } from "../../endpoint/api/feed_types.ts";
import { checkConfiguration } from "../../endpoint/api/option_names.ts";
import type { Methods } from "../../endpoint/api/option_types.ts";
import type { Protocol } from "../../endpoint/api/protocol_types.ts";
import type { Session } from "../../endpoint/api/session_types.ts";
import { BadCallError } from "../../endpoint/calls/failures.ts";
import { pause, realRuntime } from "../../endpoint/runtime.ts";
import { RemoteError } from "../../errors.ts";
import { MAX_NAME_LENGTH } from "../../limits.ts";
import { ANSWER_IDLE_MS, ANSWER_TTL_MS, MAX_ANSWERS } from "../../server_limits.ts";
import * as modules from "../../transport/node/modules.ts";
import { type AnswerFeed, type Chunks, claim, hasCode, read, write } from "./answer.ts";
import {
  type ChatMethods,
  type LastAnswer,
  type Question,
  STOPPED,
  type UIMessage,
} from "./protocol.ts";

/** What `answer` gets. */
export interface AnswerRequest<P extends Protocol = Protocol, Message extends UIMessage = UIMessage>
  extends Question<Message> {
  /** The session that asked. It may end or move before the answer does. */
  session: Session<P, "server">;
  /** Aborts when the answer is stopped. Give it to the model. */
  signal: AbortSignal;
}

/** Options of `chatMethods`. */
export interface ChatOptions<P extends Protocol = Protocol, Message extends UIMessage = UIMessage> {
  /** Returns the answer's chunks, as `toUIMessageStream` gives them. It runs once for each question. */
  answer(request: AnswerRequest<P, Message>): Chunks | Promise<Chunks>;
  /** How long a server that is writing may be silent before its answer fails. Default 10,000. */
  idleTimeoutMs?: number;
}

/** The server's side of `chatTransport`, to spread into `methods`. */
export function chatMethods<P extends Protocol = Protocol, Message extends UIMessage = UIMessage>(
  options: ChatOptions<P, Message>,
): Methods<{ serverMethods: ChatMethods }> {
  checkConfiguration("chatMethods", options, ["answer", "idleTimeoutMs"]);
  const { answer, idleTimeoutMs = ANSWER_IDLE_MS } = options as unknown as ChatOptions;
  if (typeof answer !== "function") throw new TypeError("chatMethods needs an answer function");
  checkNumber("idleTimeoutMs", idleTimeoutMs, 1, ANSWER_TTL_MS);
  /** An answer outlasts its call, so `maxCalls` does not limit them. */
  const running = new Map<string, number>();
  const count = (user: string, by: number): void => {
    if (running.set(user, (running.get(user) ?? 0) + by).get(user) === 0) running.delete(user);
  };

  return {
    async "chat/start"(input, { session }) {
      const chat = new Chat(session, input), feed = chat.answer(input.answerId);
      const { chatId, answerId, messages, trigger, messageId, body, metadata } = input;
      if (!Array.isArray(messages)) throw new BadCallError("messages is no array", "invalid-input");
      if (!await claim(feed)) return;
      const last = messages.at(-1), adds = additionTo(last);
      const listed = chat.replaceLast({ answerId, adds });
      const begun = Promise.withResolvers<unknown>();
      const generate = async (signal: AbortSignal): Promise<Chunks> => {
        const previous = await listed;
        if (previous) await chat.stop(previous.answerId);
        if (running.get(chat.user)! > MAX_ANSWERS) {
          throw new RemoteError(
            `a user may have ${MAX_ANSWERS} answers at once`,
            "too-many-answers",
          );
        }
        return await Promise.resolve(
          answer({ chatId, messages, trigger, messageId, body, metadata, session, signal }),
        ).finally(() => begun.resolve(true));
      };
      count(chat.user, 1);
      const written = write(feed, generate, {
        messageId: adds ? last!.id : answerId,
        idleTimeoutMs,
      });
      session.server.waitUntil(written.finally(() => count(chat.user, -1)));
      await listed;
      // What `answer` saves before it returns is then there for a page that has awaited `sent`.
      await pause(
        realRuntime.clock,
        idleTimeoutMs,
        Promise.race([begun.promise, written.catch(() => {})]),
      );
    },
    async "chat/stop"(input, { session }) {
      const chat = new Chat(session, input);
      const answerId = input.answerId ?? (await chat.last())?.value.answerId;
      if (answerId !== undefined) await chat.stop(answerId);
    },
    async *"chat/last"(input, { session }) {
      const chat = new Chat(session, input), last = (await chat.last())?.value;
      if (!last) return;
      const { state } = await chat.answer(last.answerId).inspect();
      if (state !== "missing") yield { ...last, isRunning: state === "open" };
    },
    "chat/read": (input, { session, after, signal }) =>
      read(new Chat(session, input).answer(input.answerId), { after, signal, idleTimeoutMs }),
  };
}

/** The feeds of one chat. The user is part of each one's name, so nobody can reach another's. */
class Chat {
  readonly user: string;
  readonly #server: Session<Protocol, "server">["server"];
  readonly #id: string;

  constructor({ server, user }: Session<Protocol, "server">, input: { chatId: string }) {
    if (user === undefined) {
      throw new RemoteError("a chat needs a session that has a user (set userOf)", "no-user");
    }
    this.user = user;
    this.#server = server;
    this.#id = checkId("chatId", input?.chatId);
  }

  answer(id: string): AnswerFeed {
    return this.#server.feed(this.#nameOf(checkId("answerId", id)), { ttlMs: ANSWER_TTL_MS });
  }

  /** Ending a feed that is missing would make one. */
  async stop(id: string): Promise<void> {
    const feed = this.answer(id);
    if ((await feed.inspect()).state !== "open") return;
    await feed.end(new RemoteError("the answer was stopped", STOPPED));
  }

  async last(): Promise<FeedItem<LastAnswer> | undefined> {
    const feed = this.#list;
    if ((await feed.inspect()).cursor === null) return;
    for await (const item of feed.read({ last: 1, idleTimeoutMs: 0 })) return item;
  }

  /** Returns the one that it replaces, which no other question is given. */
  async replaceLast(answer: LastAnswer): Promise<LastAnswer | undefined> {
    while (true) {
      try {
        const last = await this.last();
        await this.#list.append(answer, { after: last?.cursor ?? null });
        return last?.value;
      } catch (error) {
        if (!hasCode(error, "feed-conflict", "feed-gap")) throw error;
      }
    }
  }

  get #list(): Feed<LastAnswer> {
    return this.#server.feed(this.#nameOf(), { maxMessages: 1 });
  }

  /** A user's name alone may be as long as a feed's. */
  #nameOf(answerId?: string): string {
    const parts = JSON.stringify([this.user, this.#id, answerId]);
    return `chat/${modules.crypto().createHash("sha256").update(parts).digest("base64url")}`;
  }
}

function additionTo(message: UIMessage | undefined): LastAnswer["adds"] {
  if (message?.role !== "assistant") return;
  const parts = Array.isArray(message.parts) ? message.parts as { state?: string }[] : [];
  return parts.some((part) => part?.state === "approval-responded") ? "results" : "parts";
}

function checkId(name: string, id: unknown): string {
  if (typeof id === "string" && id.length <= MAX_NAME_LENGTH) return id;
  throw new BadCallError(
    `${name} must be text of at most ${MAX_NAME_LENGTH} characters`,
    "invalid-input",
  );
}

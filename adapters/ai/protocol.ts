/** What `chatTransport` and `chatMethods` say to each other. */
import type * as ai from "npm:ai@^7.0.0";
import type { FeedItem } from "../../endpoint/api/feed_types.ts";

/** @internal */
export type UIMessage = ai.UIMessage;
/** @internal */
export type UIMessageChunk = ai.UIMessageChunk;
/** @internal */
export type ChatTransport<Message extends UIMessage> = ai.ChatTransport<Message>;

/** What `useChat` asks for. The client chose all of it. */
export interface Question<Message extends UIMessage = UIMessage> {
  /** The `id` of `useChat`. Two users' chats are separate, whatever their IDs. */
  chatId: string;
  /** The conversation so far. */
  messages: Message[];
  /** Whether it is for a new message, or in place of an answer. */
  trigger: "submit-message" | "regenerate-message";
  /** The message to regenerate or go on with, if there is one. */
  messageId: string | undefined;
  /** What was given to `sendMessage` as `body`. */
  body: object | undefined;
  /** The same, for `metadata`. */
  metadata: unknown;
}

/**
 * The client makes up `answerId`, so that the server can tell a question that comes twice.
 * @internal
 */
export interface AnswerName {
  chatId: string;
  answerId: string;
}

/** @internal */
export interface LastAnswer {
  answerId: string;
  /** Present if it adds to a message that the client has: after a tool's result, or its approval. */
  adds?: "parts" | "results";
}

/** The methods that `chatMethods` makes, for a protocol's `serverMethods` to extend. */
export interface ChatMethods {
  /** Starts an answer, and stops the chat's last. */
  "chat/start"(input: Question & AnswerName): void;
  /** Stops that answer, or else the chat's last. */
  "chat/stop"(input: { chatId: string; answerId?: string }): void;
  /** Yields the chat's last answer, if it is still kept. */
  "chat/last"(input: { chatId: string }): AsyncIterable<LastAnswer & { isRunning: boolean }>;
  /** Yields an answer's chunks as JSON, and `null` as a sign of life. */
  "chat/read"(input: AnswerName): AsyncIterable<FeedItem<string | null>>;
}

/** The code with which a stopped answer ends. */
export const STOPPED = "answer-stopped";

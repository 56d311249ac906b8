/**
 * Answers for the AI SDK's `useChat` that outlast a cut, a reload and a deploy.
 *
 * @module
 */
export { type AnswerRequest, chatMethods, type ChatOptions } from "./adapters/ai/methods.ts";
export type { ChatMethods, Question } from "./adapters/ai/protocol.ts";
export { chatTransport, type StoppableTransport } from "./adapters/ai/transport.ts";

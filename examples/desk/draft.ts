/** Drafts a reply. The model is the AI SDK's mock, so that the desk needs no key: put yours in its place. */
import {
  simulateReadableStream,
  streamText,
  toUIMessageStream,
  type UIMessageChunk,
} from "npm:ai@^7.0.0";
import { MockLanguageModelV4 } from "npm:ai@^7.0.0/test";
import type { Reply } from "./shapes.ts";

export function draft(
  thread: Reply[],
  agent: string,
  tokenMs: number,
  abortSignal: AbortSignal,
): ReadableStream<UIMessageChunk> {
  const { stream } = streamText({
    model: mockModel(agent, tokenMs),
    instructions: `Draft the next reply from ${agent}, who works at a support desk.`,
    prompt: JSON.stringify(thread.map(({ author, text }) => ({ author, text }))),
    abortSignal,
  });
  return toUIMessageStream({ stream });
}

export function mockText(agent: string): string {
  return "Thank you for writing, and I am sorry for the trouble. I have read through what you sent " +
    "and am looking into it now. Could you tell me when you first noticed it, and whether anything " +
    `changed that day? I will write again as soon as I know more.\n\n${agent}`;
}

function mockModel(agent: string, tokenMs: number): MockLanguageModelV4 {
  const id = "draft", words = mockText(agent).match(/\S+\s*/g)!;
  const usage = { inputTokens: {}, outputTokens: {} } as never;
  const stream = simulateReadableStream({
    initialDelayInMs: 10 * tokenMs,
    chunkDelayInMs: tokenMs,
    chunks: [
      { type: "text-start", id } as const,
      ...words.map((delta) => ({ type: "text-delta", id, delta } as const)),
      { type: "text-end", id } as const,
      { type: "finish", finishReason: { unified: "stop", raw: undefined }, usage } as const,
    ],
  });
  return new MockLanguageModelV4({ doStream: { stream } });
}

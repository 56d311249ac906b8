/** A stand-in for a language model: slow to start, long-winded, and able to go on from a prefix. */
import { setTimeout as sleep } from "node:timers/promises";

export interface Pace {
  firstTokenMs: number;
  tokenMs: number;
}

const SPEECH =
  `I am only a stand-in for a model, so I cannot answer that. What I can do is talk for \
long enough that you can try to interrupt me.

Reload this page. These words are kept in a feed on the server, so the new page reads what it \
missed and carries on. Open a second tab, and it will catch up and keep pace with this one.

Stop the server and start it again, or kill it outright. Whichever server you reach next sees that \
nobody is writing, and takes over from my last word. It does not start again, and no word comes twice.

While the server is down, type another question. It is marked as waiting, and your browser keeps it \
even if you reload or close the tab. It is sent when there is a server again, and answered once.

Press Stop in any tab, and I stop in all of them. Since you have not, this is the end.`;

export function tokensOf(question: string): string[] {
  return `You asked: “${question}”\n\n${SPEECH}`.match(/\S+\s*/g)!;
}

export async function* generate(
  question: string,
  soFar: string[],
  { firstTokenMs, tokenMs }: Pace,
  signal: AbortSignal,
): AsyncGenerator<string> {
  await sleep(firstTokenMs, undefined, { signal });
  for (const token of tokensOf(question).slice(soFar.length)) {
    yield token;
    await sleep(tokenMs, undefined, { signal });
  }
}

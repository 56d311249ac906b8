import { type Message, messagesOf } from "./messages.ts";

/** Keeps this many small objects on their way to a log, each until it is stored. */
export async function appendFor(
  ms: number,
  inFlight: number,
  append: (message: Message) => Promise<unknown>,
) {
  const objects = messagesOf("object");
  const start = performance.now();
  let count = 0;
  await Promise.all(Array.from({ length: inFlight }, async () => {
    do await append(objects.make(count++, false)); while (performance.now() - start < ms);
  }));
  return { perSecond: count / (performance.now() - start) * 1000 };
}

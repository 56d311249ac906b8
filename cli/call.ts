/** `holdfast call`: calls one method, and prints its result or its stream as lines of JSON. */
import { connect, RemoteError, type Session } from "../mod.ts";
import type { Command } from "./arguments.ts";
import { opening } from "./failure.ts";
import { aborted } from "./interrupt.ts";
import { parseInput, toJson } from "./json.ts";
import { clientOptions } from "./options.ts";
import { isBrokenPipe, writeOutput } from "./streams.ts";
import { escape } from "./terminal.ts";

/** How long the server has to stop a cancelled stream and say goodbye. */
const CLOSE_MS = 2_000;

export async function callCommand(command: Command, signal: AbortSignal): Promise<void> {
  const { urls, method, json, flags: { stream = false } } = command;
  const input = json === undefined ? undefined : parseInput(json);
  const session = await opening(() => connect(urls, { ...clientOptions(command), signal }));
  try {
    // A stalled output must not outlast Ctrl-C.
    await Promise.race([printCall(session, method!, input, stream), aborted(signal)]);
  } catch (error) {
    if (error instanceof RemoteError) throw new Error(explain(error, method!, stream));
    if (!isBrokenPipe(error)) throw error;
  } finally {
    // The call has its outcome, and a failed goodbye does not change that.
    await session.close({ timeoutMs: CLOSE_MS }).catch(() => {});
  }
}

async function printCall(
  session: Session,
  method: string,
  input: unknown,
  stream: boolean,
): Promise<void> {
  const values = stream ? session.stream(method, input) : [await session.call(method, input)];
  for await (const value of values) {
    // The escapes mean the same characters in JSON.
    await writeOutput(new TextEncoder().encode(`${escape(toJson(value))}\n`));
  }
}

function explain({ message, code, data }: RemoteError, method: string, stream: boolean): string {
  // The server finds this out by running the method, so trying the other shape would run it twice.
  // A method may also pass on this error from a call of its own, which names another method.
  if (code === "wrong-call-shape" && message.includes(`"${method}"`)) {
    return stream
      ? `method "${method}" has run, but its result is not a stream and is lost (leave out --stream)`
      : `method "${method}" streams its result (add --stream)`;
  }
  const coded = code === undefined ? "" : ` with code ${toJson(code)}`;
  const detail = data === undefined ? "" : `; data: ${toJson(data)}`;
  return `method "${method}" failed${coded}: ${message}${detail}`;
}

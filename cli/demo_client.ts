/** `holdfast demo client`: sends the lines of stdin, and prints what comes back. */
import { createInterface } from "node:readline";
import { connect, type Session } from "../mod.ts";
import type { Command } from "./arguments.ts";
import { opening } from "./failure.ts";
import { plural } from "./format.ts";
import { clientOptions } from "./options.ts";
import { note, print } from "./terminal.ts";

export async function demoClientCommand(command: Command, signal: AbortSignal): Promise<void> {
  const session = await opening(() => connect(command.urls, { ...clientOptions(command), signal }));
  note(`${session.state} to ${command.urls.join(", ")}`);
  if (Deno.stdin.isTerminal()) note("Type a line and it comes back. Ctrl-D ends the session.");
  session.addEventListener("statechange", () => {
    if (session.state !== "closed") note(`[${session.state}]`);
  });
  await Promise.all([sendLines(session), printReplies(session)]);
  await session.close();
  const { sentCount, receivedCount, stats } = session;
  note(
    `sent ${plural(sentCount, "line")}, received ${receivedCount}, ` +
      plural(stats.reconnects, "reconnect"),
  );
}

async function sendLines(session: Session): Promise<void> {
  const lines = createInterface({ input: process.stdin, crlfDelay: Infinity });
  session.closed.then(() => lines.close());
  for await (const line of lines) await session.send(line);
  await session.end();
}

async function printReplies(session: Session): Promise<void> {
  for await (const reply of session) {
    print(`echo: ${typeof reply === "string" ? reply : Deno.inspect(reply, { compact: true })}`);
  }
}

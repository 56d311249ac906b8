/** `holdfast demo client`: sends the lines of stdin, and prints what comes back. */
import { createInterface } from "node:readline";
import { isatty } from "node:tty";
import { inspect } from "node:util";
import { connect, type Session, SessionClosedError, type SessionLostError } from "../mod.ts";
import { showUrl } from "../transport/urls.ts";
import type { Command } from "./arguments.ts";
import { opening } from "./failure.ts";
import { formatCount, plural } from "./format.ts";
import { aborted } from "./interrupt.ts";
import { clientOptions } from "./options.ts";
import { input, writeOutput } from "./streams.ts";
import { escape, note } from "./terminal.ts";

export async function demoClientCommand(command: Command, signal: AbortSignal): Promise<void> {
  const options = clientOptions(command);
  // Ctrl-C aborts a session, unless it is stored. Then leaving this function suspends it.
  const ending = options.store ? { onLost: showUndelivered } : { signal };
  await using session = await Promise.race([
    opening(() => connect(command.urls, { ...options, ...ending })),
    aborted(signal),
  ]);
  note(`${session.state} to ${command.urls.map(showUrl).join(", ")}`);
  if (isatty(0)) note("Type a line and it comes back. Ctrl-D ends the session.");
  session.addEventListener("statechange", () => {
    if (session.state !== "closed") note(`[${session.state}]`);
  });
  // A stored client's counts include its earlier runs.
  const { sentCount: sentBefore, receivedCount: receivedBefore } = session;
  const talking = Promise.all([sendLines(session, !!options.store), printReplies(session)]);
  await Promise.race([talking.then(() => session.close()), aborted(signal)]);
  const { sentCount, receivedCount, stats } = session;
  note(
    `sent ${plural(sentCount - sentBefore, "line")}, ` +
      `received ${formatCount(receivedCount - receivedBefore)}, ` +
      plural(stats.reconnects, "reconnect"),
  );
}

async function sendLines(session: Session, stored: boolean): Promise<void> {
  const lines = createInterface({ input: input(), crlfDelay: Infinity });
  session.closed.then(() => lines.close());
  for await (const line of lines) {
    await session.send(line).catch((error) => {
      if (!(error instanceof SessionClosedError) || !stored) throw error;
      throw new Error("the stored session takes no more lines; finish it with < /dev/null first");
    });
  }
  await session.end();
}

async function showUndelivered(error: SessionLostError): Promise<void> {
  for await (const { value } of error.unacknowledged) note(`undelivered: ${value}`);
  await error.discard();
}

async function printReplies(session: Session): Promise<void> {
  for await (const reply of session) {
    const text = typeof reply === "string" ? reply : inspect(reply, { compact: true });
    await writeOutput(new TextEncoder().encode(`echo: ${escape(text)}\n`));
  }
}

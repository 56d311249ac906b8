/** `holdfast listen` and `holdfast connect`. */
import { isatty } from "node:tty";
import { connect, serve } from "../mod.ts";
import { showUrl } from "../transport/urls.ts";
import type { Command } from "./arguments.ts";
import { opening } from "./failure.ts";
import { formatBytes, plural } from "./format.ts";
import { aborted } from "./interrupt.ts";
import { clientOptions, serverOptions } from "./options.ts";
import { liveStatus, note } from "./terminal.ts";
import { type EitherSession, Transfer } from "./transfer.ts";

export async function listenCommand(command: Command, signal: AbortSignal): Promise<void> {
  const first = Promise.withResolvers<EitherSession>();
  let taken = false;
  await using server = await opening(() =>
    serve(command.urls, {
      ...serverOptions(command),
      signal,
      onSession(session) {
        if (taken) session.abort("this listener already has a client");
        else first.resolve(session);
        taken = true;
      },
    })
  );
  if (!command.flags.quiet) server.urls.forEach((url) => note(`listening on ${showUrl(url)}`));
  await pipe(await Promise.race([first.promise, aborted(signal)]), command, signal);
}

export async function connectCommand(command: Command, signal: AbortSignal): Promise<void> {
  const session = await opening(() => connect(command.urls, { ...clientOptions(command), signal }));
  await pipe(session, command, signal);
}

async function pipe(
  session: EitherSession,
  { flags }: Command,
  signal: AbortSignal,
): Promise<void> {
  const transfer = new Transfer(session);
  // A stalled output must not outlast Ctrl-C.
  const run = () => Promise.race([transfer.run(), aborted(signal)]);
  if (flags.quiet || !isatty(2)) return await run();

  const start = performance.now();
  const describe = () => {
    const { sent, received } = transfer;
    const rate = (sent + received) / (performance.now() - start) * 1000;
    return `sent ${formatBytes(sent)}, received ${formatBytes(received)}, ` +
      `${formatBytes(rate)}/s, ${plural(session.stats.reconnects, "reconnect")}`;
  };
  {
    // A line that redraws itself would wipe out a conversation on the same screen.
    const conversation = () => isatty(1) && (isatty(0) || transfer.received > 0);
    using _status = liveStatus(() => conversation() ? null : `${describe()} (${session.state})`);
    session.addEventListener("statechange", () => {
      if (conversation() && session.state !== "closed") note(`[${session.state}]`);
    });
    await run();
  }
  note(describe());
}

/** `holdfast listen` and `holdfast connect`. */
import { isatty } from "node:tty";
import { connect, serve } from "../mod.ts";
import { showUrl } from "../transport/urls.ts";
import type { Command } from "./arguments.ts";
import { opening } from "./failure.ts";
import { formatBytes, formatDuration, formatLimit, plural } from "./format.ts";
import { aborted } from "./interrupt.ts";
import { clientOptions, serverOptions } from "./options.ts";
import { liveStatus, note } from "./terminal.ts";
import { type EitherSession, Transfer } from "./transfer.ts";

/** The library's default, which the listener has to know in order to tell it. */
const RESUME_TIMEOUT_MS = 300_000;

export async function listenCommand(command: Command, signal: AbortSignal): Promise<void> {
  const first = Promise.withResolvers<EitherSession>();
  const options = serverOptions(command);
  const { resumeTimeoutMs = RESUME_TIMEOUT_MS } = options;
  let whyTaken: (() => string) | undefined;
  await using server = await opening(() =>
    serve(command.urls, {
      ...options,
      resumeTimeoutMs,
      signal,
      // The command tells of the loss as it exits.
      onLost() {},
      onSession(session) {
        if (whyTaken) return session.abort(whyTaken());
        whyTaken = watchClient(session, resumeTimeoutMs);
        first.resolve(session);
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

/** Returns what gives the reason for turning another client away. */
function watchClient(session: EitherSession, resumeTimeoutMs: number): () => string {
  let changedAt = performance.now();
  session.addEventListener("statechange", () => changedAt = performance.now());
  return () => {
    const taken = "this listener already has a client";
    if (session.state !== "reconnecting") return taken;
    const awayMs = performance.now() - changedAt;
    // The client may have asked for a shorter timeout, which the session does not show.
    const wait = resumeTimeoutMs === Infinity
      ? "with no time limit of its own"
      : `for at most ${formatLimit(resumeTimeoutMs - awayMs)} more, and then exits`;
    return `${taken}, which was killed or lost its link ${formatDuration(awayMs)} ago. ` +
      `The listener waits for that client ${wait} (restart the listener to start over)`;
  };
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

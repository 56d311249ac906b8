/** The `holdfast` command. */
import manifest from "../deno.json" with { type: "json" };
import { checkRuntime } from "../versions.ts";
import { type Command, parseCommand } from "./arguments.ts";
import { makeStandardStreamsBlock } from "./blocking.ts";
import { callCommand } from "./call.ts";
import { demoCommand } from "./demo.ts";
import { demoClientCommand } from "./demo_client.ts";
import { demoServerCommand } from "./demo_server.ts";
import { exitCodeOf, messageOf } from "./failure.ts";
import { HELP } from "./help.ts";
import { inspectCommand } from "./inspect.ts";
import { interruptSignal } from "./interrupt.ts";
import { connectCommand, listenCommand } from "./pipe.ts";
import { closeInput } from "./streams.ts";
import { note } from "./terminal.ts";

/** How long a finished command stays for its last words to reach the peer. */
const EXIT_GRACE_MS = 3_000;

const RUN: Record<Command["name"], (command: Command, signal: AbortSignal) => unknown> = {
  "help": () => console.log(HELP),
  "version": () => console.log(`holdfast ${manifest.version}`),
  "listen": listenCommand,
  "connect": connectCommand,
  "call": callCommand,
  "demo": demoCommand,
  "demo server": demoServerCommand,
  "demo client": demoClientCommand,
  "inspect": inspectCommand,
};

makeStandardStreamsBlock();
const signal = interruptSignal();
try {
  checkRuntime();
  const command = parseCommand(process.argv.slice(2));
  await RUN[command.name](command, signal);
} catch (thrown) {
  const error = signal.aborted ? signal.reason : thrown;
  note(`holdfast: ${messageOf(error)}`);
  process.exitCode = exitCodeOf(error);
}
// The process exits by itself once the links are closed, unless a standard stream is stuck.
closeInput();
setTimeout(() => process.exit(), EXIT_GRACE_MS).unref();

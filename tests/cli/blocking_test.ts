import assert from "node:assert/strict";
import { findProgram, holdfast, MAIN, Running } from "../support/cli.ts";
import { RUN } from "../support/runtime.ts";

const PERL = findProgram("perl");
const NON_BLOCKING = "fcntl($_, F_SETFL, fcntl($_, F_GETFL, 0) | O_NONBLOCK) " +
  "for *STDIN, *STDOUT, *STDERR; exec @ARGV";

/** `dd` takes the output one byte at a time, so that the pipe fills. */
function nonBlocking(args, options) {
  const command = [PERL.path, "-MFcntl", "-e", NON_BLOCKING, process.execPath, ...RUN, MAIN];
  const line = '{ "$@" 2>&1; echo "exit $?" >&2; } | dd bs=1 2>/dev/null';
  return new Running("sh", ["-c", line, "sh", ...command, ...args], options);
}

Deno.test("a transfer arrives whole on streams that were left non-blocking", {
  ignore: PERL.ignore,
}, async () => {
  const input = Array.from({ length: 30_000 }, (_, index) => `line ${index}\n`).join("");
  await using listener = holdfast(["listen", "127.0.0.1:0"], { input });
  await using client = nonBlocking(["connect", await listener.url()], { input: "hello" });
  const { stdout, stderr } = await client.done;
  assert.equal(stderr, "exit 0\n");
  assert.ok(stdout === input);
  assert.equal((await listener.done).stdout, "hello");
});

Deno.test("an error arrives whole on a stderr that was left non-blocking", {
  ignore: PERL.ignore,
}, async () => {
  const word = "x".repeat(120_000);
  await using run = nonBlocking([word]);
  assert.match((await run.done).stdout.replace(word, "WORD"), /^holdfast: "WORD" is not a.*\n$/);
});

/** The data on standard input and output. */
import { fstatSync } from "node:fs";
import { messageOf } from "./failure.ts";

let isReading = false;

// A failed write rejects. Without a listener it would end the process as well.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

export function input(): NodeJS.ReadStream {
  isReading = true;
  // Once its reader has stopped, nothing else would take the error of a read that exiting cancels.
  return process.stdin.on("error", () => {});
}

export async function* inputChunks(): AsyncGenerator<Uint8Array> {
  try {
    // `process.stdin` would take a folder for an empty file.
    if (fstatSync(0).isDirectory()) throw new Error("it is a directory");
    yield* input();
  } catch (error) {
    throw new Error(`cannot read the input: ${messageOf(error)}`);
  }
}

export function closeInput(): void {
  if (isReading) process.stdin.destroy();
}

/** Unlike `console.log`, this fails when the reader has gone. */
export async function writeOutput(data: Uint8Array): Promise<void> {
  try {
    await (process.versions.deno ? writeOnDeno(data) : writeOnNode(data));
  } catch (error) {
    throw new Error(`cannot write the output: ${messageOf(error)}`, { cause: error });
  }
}

/** Whether `writeOutput` failed because its reader has left, as `head` does. */
export function isBrokenPipe(error: unknown): boolean {
  const code = (error as { cause?: { code?: unknown } } | undefined)?.cause?.code;
  // A parent process may give a socket for a pipe.
  return code === "EPIPE" || code === "ECONNRESET";
}

/** Deno's `process.stdout` would hold up heartbeats and Ctrl-C while the reader is slow. */
async function writeOnDeno(bytes: Uint8Array): Promise<void> {
  for (let at = 0; at < bytes.length;) at += await Deno.stdout.write(bytes.subarray(at));
}

function writeOnNode(bytes: Uint8Array): Promise<void> {
  return new Promise((resolve, reject) => {
    process.stdout.write(bytes, (error) => error ? reject(error) : resolve());
  });
}

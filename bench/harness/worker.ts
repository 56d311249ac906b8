/**
 * The entry point of a measured process. It loads one role, then calls the role's exports as the
 * harness asks, one line of JSON each way. It keeps to `node:` APIs because ZeroMQ runs on Node.
 */
import process from "node:process";
import { createInterface } from "node:readline";

const role = await import(process.argv[2]);

createInterface({ input: process.stdin })
  .on("line", async (line) => {
    // A failure is left unhandled: it ends the process, and the harness reports that.
    const { id, name, args } = JSON.parse(line);
    const result = await role[name](...args);
    process.stdout.write(`${JSON.stringify({ id, result })}\n`);
  })
  .on("close", () => process.exit(0));

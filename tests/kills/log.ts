/** What a process has done, in a file that outlives it. */
import { appendFileSync, readFileSync } from "node:fs";

/** A kill can cut a write short where it crosses from one page to the next, so no line does. */
const LINE_BYTES = 64;

export function appendLine(path, ...fields) {
  appendFileSync(path, `${fields.join(" ").padEnd(LINE_BYTES - 1)}\n`);
}

/** Each line's fields. */
export function readLines(path) {
  return readFileSync(path, "utf8").split("\n").slice(0, -1).map((line) => line.trim().split(" "));
}

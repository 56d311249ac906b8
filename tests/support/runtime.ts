/** Most suites run on Node and Bun too. `tests/runtimes/main.ts` says how. */
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";

export const onDeno = "deno" in process.versions;
/** What goes between `process.execPath` and a file. */
export const RUN = onDeno ? ["run", "-q", "-A"] : [];

export function tempFolder() {
  const path = mkdtempSync(`${tmpdir()}/holdfast-`);
  return { path, [Symbol.dispose]: () => rmSync(path, { recursive: true }) };
}

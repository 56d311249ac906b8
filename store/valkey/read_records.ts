/** Reads a whole store with SCAN and HGETALL. It runs no script, so it takes no lease and no claim. */
import type { Buffer } from "node:buffer";
import { VALKEY_SILENCE_CHECKS, VALKEY_SILENCE_MS, VALKEY_STEP } from "../../server_limits.ts";
import type { RecordsByKey } from "../store.ts";
import type { Address } from "./address.ts";
import type { Layout } from "./layouts.ts";
import { Line } from "./line.ts";
import { describe } from "./refusals.ts";
import { FORMAT_VERSION } from "./scripts.ts";

/** Every key's records, each as of its last commit. The error has no password. */
export async function readRecords(layout: Layout, prefix: string): Promise<RecordsByKey> {
  const primaries = await layout.locate().finally(() => layout.close());
  const keys: RecordsByKey = new Map();
  for (const address of new Map(primaries.map((address) => [address.name, address])).values()) {
    await readNode(layout, address, prefix, keys);
  }
  return keys;
}

async function readNode(
  layout: Layout,
  address: Address,
  prefix: string,
  keys: RecordsByKey,
): Promise<void> {
  // A broken line rejects whatever waits on it.
  const line = new Line(address, () => {});
  let silent = false;
  const watchdog = setInterval(() => {
    silent ||= line.check() >= VALKEY_SILENCE_CHECKS;
    if (silent) line.close();
  }, VALKEY_SILENCE_MS / VALKEY_SILENCE_CHECKS);
  try {
    await line.connect();
    await layout.vet(line);
    await scan(line, prefix, layout.kind === "cluster", keys);
  } catch (error) {
    const why = silent ? "it does not answer" : describe(error, address);
    const advice = why.startsWith("NOPERM") ? ` (the user needs +scan +hgetall ~${prefix}*)` : "";
    throw new Error(why + advice);
  } finally {
    clearInterval(watchdog);
    line.close();
  }
}

async function scan(
  line: Line,
  prefix: string,
  hasTags: boolean,
  keys: RecordsByKey,
): Promise<void> {
  const [head, tail] = ["{k:", "}:state"];
  const pattern = `${prefix.replace(/[\\*?[\]]/g, "\\$&")}${hasTags ? "{*}:" : ""}${head}*${tail}`;
  let cursor = "0";
  do {
    const command = ["SCAN", cursor, "MATCH", pattern, "COUNT", `${VALKEY_STEP}`];
    const [next, names] = await line.send(command) as [Buffer, Buffer[]];
    await Promise.all(
      names.map(String).map(async (name) => {
        const key = name.slice(name.indexOf(head) + head.length, -tail.length);
        keys.set(key, await readKey(line, name));
      }),
    );
    cursor = String(next);
  } while (cursor !== "0");
}

async function readKey(line: Line, name: string): Promise<Map<string, Uint8Array>> {
  const hash = await line.send(["HGETALL", name]) as Record<string, Buffer>;
  // A key that was erased after the scan found it has no fields.
  if (hash.format && String(hash.format) !== `${FORMAT_VERSION}`) {
    throw new Error(
      `the format of ${name} is version ${hash.format}, and this release reads version ` +
        `${FORMAT_VERSION} (upgrade Holdfast)`,
    );
  }
  const records = Object.entries(hash).filter(([field]) => field.startsWith("r:"));
  return new Map(records.map(([field, bytes]) => [field.slice(2), new Uint8Array(bytes)]));
}

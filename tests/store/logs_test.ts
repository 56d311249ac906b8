import { LocalFeeds } from "../../store/logs/local_feeds.ts";
import { LocalMailboxes } from "../../store/logs/local_mailboxes.ts";
import { MemoryTables } from "../../store/logs/memory_tables.ts";
import { sqliteStore } from "../../store/sqlite.ts";
import { valkeyStore } from "../../store/valkey.ts";
import { logConformance } from "../support/log_conformance.ts";
import { tempFolder } from "../support/runtime.ts";
import { startValkey, valkeyMissing } from "../support/valkey.ts";

async function twoUsers(store, cleanUp) {
  const [a, b] = [await store.open(), await store.open()];
  const dispose = () => Promise.all([a.close(), b.close()]).then(cleanUp);
  return { a, b, [Symbol.asyncDispose]: dispose };
}

logConformance("memory", () => {
  const tables = new MemoryTables(Date.now);
  const a = { feeds: new LocalFeeds(tables, "origin"), mailboxes: new LocalMailboxes(tables) };
  return { a, b: a, [Symbol.dispose]() {} };
});

logConformance("sqlite", () => {
  const folder = tempFolder();
  const store = sqliteStore(`${folder.path}/logs.db`, { survivePowerLoss: false });
  return twoUsers(store, () => folder[Symbol.dispose]());
});

logConformance("valkey", async () => {
  const valkey = await startValkey(["--appendfsync", "no"]);
  return twoUsers(await valkeyStore(valkey.url), () => valkey[Symbol.asyncDispose]());
}, valkeyMissing);

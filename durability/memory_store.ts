import { LocalStore } from "../store/local_store.ts";
import { MemoryDatabase } from "../store/memory.ts";
import type { Store } from "../store/store.ts";
import { withSessions } from "./with_sessions.ts";

/**
 * A store for tests, which behaves as a SQLite file does and lasts as long as this value. Give the
 * same one to the next server or client to try a restart.
 */
export function memoryStore(): Store {
  const database = new MemoryDatabase();
  return { open: () => Promise.resolve(withSessions(new LocalStore(database))) };
}

import type { OpenStore } from "../store/store.ts";
import type { ClientStore } from "../client/connect.ts";
import type { ServerStore } from "../server/serve.ts";
import { NamedClient } from "./named_client.ts";
import { ServerStorage } from "./server_storage.ts";

/** Gives an open store the code that keeps either side's sessions in it. */
export function withSessions(store: OpenStore): ClientStore & ServerStore {
  const parts: Omit<ClientStore & ServerStore, keyof OpenStore> = {
    holdName: (...args) => NamedClient.hold(store, ...args),
    keepSessions: (...args) => new ServerStorage(store, ...args),
  };
  return Object.assign(store, parts);
}

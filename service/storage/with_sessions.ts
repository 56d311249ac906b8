import type { OpenStore } from "../../store/store.ts";
import type { ClientStore } from "../client/connect.ts";
import type { ServerStore } from "../server/serve.ts";
import { NamedClient } from "./named_client.ts";
import { ServerStorage } from "./server_storage.ts";

/** Gives an open store the code that keeps sessions in it. This is the only way into this folder. */
export function withSessions(store: OpenStore): ClientStore & ServerStore {
  const parts: Omit<ClientStore & ServerStore, keyof OpenStore> = {
    findSession: (...args) => new NamedClient(store, ...args).findSession(),
    keepSessions: (...args) => new ServerStorage(store, ...args),
  };
  return Object.assign(store, parts);
}

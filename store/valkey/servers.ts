/**
 * The servers on one Valkey. Each listens on the channel `server:ID`, and is in the set `servers` for
 * as long as its lease lasts.
 */
import type { Buffer } from "node:buffer";
import { VALKEY_IDLE_MS } from "../../server_limits.ts";
import type { ServerListener, SharedServers } from "../store.ts";
import type { Route } from "./route.ts";
import { Script } from "./script.ts";

/** Enrols the caller, and returns the others. */
const ENROL = new Script(`
local servers, leases, me = unpack(ARGV)
local time, others = now(), {}
-- This deletion lets the script finish, as evenIfFull would.
call('ZREM', servers, me)
for _, id in ipairs(call('ZRANGE', servers, 0, -1)) do
  if (tonumber(call('ZSCORE', leases, id)) or 0) > time then others[#others + 1] = id
  else call('ZREM', servers, id) end
end
call('ZADD', servers, 0, me)
call('PEXPIRE', servers, ${VALKEY_IDLE_MS})
return others
`);

const TELL = new Script(`call('PUBLISH', ARGV[1], ARGV[2])`);

export class ValkeyServers implements SharedServers {
  readonly id: string;
  readonly #route: Route;
  #listener: ServerListener | undefined;

  constructor(route: Route, id: string) {
    this.id = id;
    this.#route = route;
  }

  async listen(listener: ServerListener): Promise<void> {
    await this.#route.subscribe(`${this.#route.prefix}server:${this.id}`, {
      onMessage: listener.onMessage,
      onAnswer: (subscribed) => subscribed && this.wakeAll(),
    });
    this.#listener = listener;
  }

  async others(): Promise<string[]> {
    const keys = ["servers", "leases"].map((key) => this.#route.prefix + key);
    return (await this.#route.run<Buffer[]>(ENROL, [], () => [...keys, this.id], keys)).map(String);
  }

  async tell(id: string, text: string): Promise<void> {
    await this.#route.run(TELL, [], () => [`${this.#route.prefix}server:${id}`, text]);
  }

  /** Messages may have been missed, and the others may have taken this server for dead. */
  wakeAll(): void {
    this.#listener?.onGap();
  }
}

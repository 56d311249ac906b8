import { decode } from "../../codec/decode.ts";
import { Budget, type Usage } from "../../session/lanes/budget.ts";
import type { Clock } from "../../session/clock.ts";
import { readRecord, SESSION_RECORD, type SessionRecord } from "./records.ts";
import { StoredCore } from "./stored_core.ts";
import { StoredLanes } from "./stored_lanes.ts";
import { KEEP_LOST_MS } from "../../limits.ts";
import type { OpenStore, Store } from "../../store/store.ts";
import type { Settings } from "../api/settings.ts";
import { Keeper } from "./committer.ts";
import { Shelf } from "./kept_messages.ts";
import { StoredHost } from "./stored_host.ts";

/** What the stored sessions of one client or server have in common. */
export interface Place {
  store: Store;
  opened: OpenStore;
  settings: Settings;
  clock: Clock;
  /** A client's limit for what it accepts while offline. */
  spoolBytes: number;
  server?: unknown;
  usage?: Usage;
}

/** Owns a key, or resolves to `undefined` if another owner has it and `takeOver` is false. */
export async function keep(
  { opened, settings, clock }: Place,
  key: string,
  takeOver: boolean,
): Promise<Keeper | undefined> {
  const owner: { keeper?: Keeper } = {};
  const claim = await opened.claim(key, {
    takeOver,
    keepMs: keepMs(settings),
    onEnded: (error) => owner.keeper?.fail(error),
  });
  return owner.keeper = claim && new Keeper(claim, clock);
}

/** The session that a key holds, if any. The caller wires it up and then calls `revive`. */
export function restoreSession(place: Place, key: string, keeper: Keeper): StoredHost | undefined {
  const { records } = keeper.claim;
  const record = readRecord<SessionRecord>(records, SESSION_RECORD);
  return record &&
    hostOf(
      place,
      key,
      keeper,
      lanesOf(place, keeper).restore(records),
      record,
      record.identity && decode(record.identity),
    );
}

export function createSession(
  place: Place,
  key: string,
  keeper: Keeper,
  start: Omit<SessionRecord, "createdAt">,
  identity?: unknown,
): StoredHost {
  const record = { ...start, createdAt: place.clock.date() };
  const host = hostOf(place, key, keeper, lanesOf(place, keeper).start(), record, identity);
  keeper.journal.touch(host, true);
  return host;
}

function keepMs(settings: Settings): number {
  return settings.resumeTimeoutMs + KEEP_LOST_MS;
}

function lanesOf({ settings, usage, spoolBytes }: Place, keeper: Keeper): StoredLanes {
  return new StoredLanes(new Budget(settings, usage), keeper.journal, spoolBytes);
}

function hostOf(
  place: Place,
  key: string,
  keeper: Keeper,
  lanes: StoredLanes,
  record: SessionRecord,
  identity: unknown,
): StoredHost {
  const { store, settings, clock, server } = place;
  const core = new StoredCore(server ? "server" : "client", lanes, clock, settings.closeTimeoutMs);
  const shelf = new Shelf(store, key, keeper, keepMs(settings));
  return new StoredHost(core, settings, { id: record.id, identity, server }, record, keeper, shelf);
}

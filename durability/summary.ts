/** Describes the sessions in a store from their records, without reading any message. */
import { decode } from "../codec/decode.ts";
import type { LossReason } from "../errors.ts";
import { droppedIn } from "../session/lanes/dropper.ts";
import {
  CLIENT_PREFIX,
  GROUP_PREFIX,
  readPrefixed,
  readRecord,
  RECEIVER_PREFIX,
  type Records,
  SENDER_PREFIX,
  SESSION_RECORD,
  type SessionRecord,
} from "./records.ts";
import type { SavedReceiver, SavedSender } from "./saved_lanes.ts";
import { CALLS_KEY, callsIn } from "./stored_calls.ts";

/** One session as of its last commit. It holds no secret or message. */
export interface StoredSession {
  /** The session's `id`. */
  id: string;
  /** Which end of the session this is. */
  side: "client" | "server";
  /** On a client, its `name` option. */
  name?: string;
  /** `"open"` if it can go on, and otherwise how it ended. */
  state: "open" | "closed" | LossReason;
  /** When it was made. */
  createdAt: Date;
  /** When it lost its link, unless it had one at the last commit or has never had one. */
  linkLostAt?: Date;
  /** Messages on its channels that the peer has not acknowledged. */
  unacknowledged: number;
  /** Messages on its channels that the application has not finished, or skipped as dropped. */
  unread: number;
  /** What those two count against the windows. */
  backlogBytes: number;
  /** The groups that it is in. */
  groups: string[];
  /** On a server, what `authenticate` returned. Absent without the `identities` option. */
  identity?: unknown;
}

/** What a listing of a store's sessions includes. */
export interface InspectOptions {
  /** Whether to give each server session's `identity`. Default: `false`. */
  identities?: boolean;
}

/** The sessions among these keys, oldest first. */
export function summarize(keys: Map<string, Records>, options: InspectOptions): StoredSession[] {
  return [...keys].filter(([, records]) => records.has(SESSION_RECORD))
    .map(([key, records]) => describe(key, records, options))
    .sort((a, b) => a.createdAt.getTime() - b.createdAt.getTime());
}

/** For each client that has queued calls, how many are waiting and how many have failed. */
export function countCalls(
  keys: Map<string, Records>,
): { name: string; waiting: number; failed: number }[] {
  return [...keys].filter(([key]) => key.endsWith(CALLS_KEY)).map(([key, records]) => {
    const calls = callsIn(records), failed = calls.filter(({ failure }) => failure).length;
    const name = decodeURIComponent(key.slice(CLIENT_PREFIX.length, -CALLS_KEY.length));
    return { name, waiting: calls.length - failed, failed };
  });
}

function describe(key: string, records: Records, { identities }: InspectOptions): StoredSession {
  const session = readRecord<SessionRecord>(records, SESSION_RECORD)!;
  const channels = <T extends { name: unknown }>(prefix: string): T[] =>
    readPrefixed<T>(records, prefix).map(([, lane]) => lane)
      .filter(({ name }) => typeof name === "string");
  const senders = session.discarded ? [] : channels<SavedSender>(SENDER_PREFIX);
  const receivers = session.unreadDropped ? [] : channels<SavedReceiver>(RECEIVER_PREFIX);
  const [name] = key.startsWith(CLIENT_PREFIX) ? key.slice(CLIENT_PREFIX.length).split("/") : [];
  return {
    id: session.id,
    side: name === undefined ? "server" : "client",
    name: name && decodeURIComponent(name),
    state: session.outcome?.reason ?? "open",
    createdAt: new Date(session.createdAt),
    linkLostAt: session.linkLostAt === undefined ? undefined : new Date(session.linkLostAt),
    unacknowledged: sum(senders, undelivered),
    unread: sum(receivers, ({ arrived, position }) => arrived - position),
    backlogBytes: sum(senders, ({ buffered }) => buffered) + sum(receivers, ({ unread }) => unread),
    groups: readPrefixed(records, GROUP_PREFIX).map(([group]) => group),
    ...identities && session.identity ? { identity: decode(session.identity) } : {},
  };
}

function undelivered({ position, acknowledged, gaps }: SavedSender): number {
  return position - acknowledged - droppedIn(gaps);
}

function sum<T>(items: T[], amount: (item: T) => number): number {
  return items.reduce((total, item) => total + amount(item), 0);
}

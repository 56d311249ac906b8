/** Describes the sessions in a SQLite store from their records, without reading any message. */
import { messagesIn } from "../../session/lanes/dropper.ts";
import { resolve } from "node:path";
import type { LossReason } from "../../errors.ts";
import type { SavedReceiver, SavedSender } from "../../session/lanes/logs.ts";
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
import { fileError, readRecords } from "../../store/sqlite/file.ts";
import { checkRuntime } from "../../versions.ts";

/** One session as of its last commit. It holds no secret, identity or message. */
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
}

/** The sessions in a file, oldest first. It changes nothing, and works while the file is in use. */
export function inspectStore(path: string): StoredSession[] {
  checkRuntime({ deno: "2.6.8" }, "inspectStore");
  const keys = [...readRecords(resolve(path))].filter(([, records]) => records.has(SESSION_RECORD));
  try {
    return keys.map(([key, records]) => describe(key, records))
      .sort((a, b) => a.createdAt.getTime() - b.createdAt.getTime());
  } catch (error) {
    throw fileError("read", resolve(path), error);
  }
}

function describe(key: string, records: Records): StoredSession {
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
  };
}

function undelivered({ position, acknowledged, gaps }: SavedSender): number {
  return position - acknowledged - messagesIn(gaps);
}

function sum<T>(items: T[], amount: (item: T) => number): number {
  return items.reduce((total, item) => total + amount(item), 0);
}

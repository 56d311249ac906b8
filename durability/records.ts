/** What a session keeps in a store, as CBOR. `docs/stored_format.md` describes the format. */
import { decode } from "../codec/decode.ts";
import { KEEP_LOST_MS } from "../server_limits.ts";
import type { Outcome } from "../session/lifecycle.ts";
import type { PeerTerms } from "../session/handshake.ts";
import type { JSONForms } from "../server/identity.ts";
import type { OpenStore } from "../store/store.ts";

export const SERVER_PREFIX = "session/";
/** Starts the key of a client's name, and with `NAME/ID` the key of each of its sessions. */
export const CLIENT_PREFIX = "client/";
export const SESSION_RECORD = "session";
export const LANES_RECORD = "lanes";
/** A lane's record and its log of frames have the same name: one of these, and its number. */
export const SENDER_PREFIX = "out:";
export const RECEIVER_PREFIX = "in:";
/** Present once a server has offered an ended session, and left it to the store. */
export const PARKED_RECORD = "parked";
/** Present while calls that a server did not start wait for the session's next owner. */
export const HAND_OVER_RECORD = "hand-over";
export const GROUP_PREFIX = "group:";
/** Present if the session has a user. */
export const MAILBOX_RECORD = "mailbox";

export interface SessionRecord {
  id: string;
  secret: Uint8Array;
  /** On a server, the encoded identity. */
  identity?: Uint8Array;
  jsonForms?: JSONForms;
  /** Names the server that opened it. */
  origin?: string;
  /** Times are milliseconds since 1970. */
  createdAt: number;
  /** Absent if the session had a link when this was written, or has never had one. */
  linkLostAt?: number;
  /** Absent until the first handshake. */
  peer?: PeerTerms;
  /** On a client, whom its messages were accepted for. */
  userTag?: string;
  /** Whether a server that has an `onSession` opened it. */
  hasHandler?: boolean;
  /** What a named client's earlier sessions sent and received. */
  sentBefore: number;
  receivedBefore: number;
  /** The last lost session whose undelivered messages it took over, and how many of them. */
  resent?: { from: string; count: number };
  endedAt?: number;
  /** When a server first kept the ended session under the default `keepLostMs`, which 0.1.0 lacked. */
  keptSince?: number;
  outcome?: Omit<Outcome, "cause">;
  /** Whether the client is known to have heard the farewell. */
  confirmed?: boolean;
  /** Whether the application has let go of the messages that were handed back. */
  discarded?: boolean;
  /** Whether it has let go of those that it had not read. */
  unreadDropped?: boolean;
  /** What it took in the store when it was parked. */
  leftover?: Leftover;
  /** Once it has ended: how often in a row `onSession` has thrown, and when that is to run again. */
  failures?: number;
  retryAt?: number;
  /** Until then its owner is finishing its calls, and no other server takes it over. */
  staysUntil?: number;
}

/** What an ended session takes in the store, and who is charged for that. */
export interface Leftover {
  user: string | undefined;
  bytes: number;
  hasUnread: boolean;
}

export type Records = ReadonlyMap<string, Uint8Array>;

export function readRecord<T>(records: Records, name: string): T | undefined {
  const bytes = records.get(name);
  return bytes && decode(bytes) as T;
}

/** The record of a server's session, read without owning its key. */
export async function peekRecord(store: OpenStore, id: string): Promise<SessionRecord | undefined> {
  const bytes = await store.peek(SERVER_PREFIX + id, SESSION_RECORD);
  return bytes && decode(bytes) as SessionRecord;
}

/** The same, unless the session has ended. */
export async function peekOpen(store: OpenStore, id: string): Promise<SessionRecord | undefined> {
  const record = await peekRecord(store, id);
  return record?.outcome ? undefined : record;
}

/** The records whose names have this prefix, each with the rest of its name. */
export function readPrefixed<T>(records: Records, prefix: string): [string, T][] {
  const names = [...records.keys()].filter((name) => name.startsWith(prefix));
  return names.map((name) => [name.slice(prefix.length), readRecord<T>(records, name)!]);
}

/** In the order of their numbers, which is the order that the peer must hear of them in. */
export function readLanes<T>(records: Records, prefix: string): [number, T][] {
  const lanes = readPrefixed<T>(records, prefix).map(([lane, end]): [number, T] => [+lane, end]);
  return lanes.sort(([a], [b]) => a - b);
}

/** When an ended session's messages go, and when a server stops waiting for its client to ask. */
export function deadlinesOf(
  { endedAt = Infinity, keptSince = Infinity, linkLostAt, peer, outcome, confirmed }: SessionRecord,
  { keepLostMs, resumeTimeoutMs }: { keepLostMs?: number; resumeTimeoutMs: number },
): { messages: number; confirmation: number } {
  const mayAsk = peer && linkLostAt !== undefined && !outcome?.byPeer && !confirmed;
  return {
    messages: keepLostMs === undefined ? keptSince + KEEP_LOST_MS : endedAt + keepLostMs,
    confirmation: mayAsk ? linkLostAt + Math.min(resumeTimeoutMs, peer.resumeTimeoutMs) : Infinity,
  };
}

/** When the first of those comes that it has not acted on. */
export function nextDeadlineOf(
  record: SessionRecord,
  settings: Parameters<typeof deadlinesOf>[1],
): number {
  const { messages, confirmation } = deadlinesOf(record, settings);
  return Math.min(record.discarded && record.unreadDropped ? Infinity : messages, confirmation);
}

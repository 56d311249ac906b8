/**
 * What Holdfast needs of a database. A store knows nothing of sessions: under each key it keeps small
 * named records and ordered logs of bytes, and lets one owner at a time change them.
 */
import { HoldfastError } from "../errors.ts";
import type { Cursor, FeedLogs, MailLogs, Watched } from "./logs/types.ts";

/** What `sqliteStore` and the other stores' functions give. Its members are not for applications. */
export interface Store {
  /** Each client or server opens the store for itself. The database is held for as long as any has it open. */
  open(): Promise<OpenStore>;
}

/** @internal */
export interface OpenStore {
  /** How often to look for keys whose owner has died. `Infinity` if only one process uses it. */
  readonly adoptEveryMs: number;
  /** Absent from a store that only a client can use. */
  readonly feeds?: FeedLogs;
  readonly mailboxes?: MailLogs;
  /** Present if several servers can share the store. */
  readonly groups?: SharedGroups;
  readonly servers?: SharedServers;
  /** Present where the logs can be written inside a transaction of the application's. */
  within?(transaction: unknown): TransactionLogs;
  /** Present in a browser. */
  readonly tabs?: Tabs;
  /**
   * Set by whoever opened the store. A store on a network calls it once with the cause when its
   * database becomes unreachable, and once with `undefined` when it is back.
   */
  onOutage?: (cause: Error | undefined) => void;
  /** The same, for when it stops waiting for a replica that has dropped out. */
  onReplicaLost?: (cause: string) => void;
  /** The same, for a database that it goes on using though it is not set up safely, or has been emptied. */
  onFault?: (error: Error) => void;
  /** The keys with this prefix that have records and no live owner. */
  unowned(prefix: string): Promise<string[]>;
  /** The same a page at a time, in a shared store. It may leave out what cannot be reached for now. */
  unownedPages?(prefix: string): AsyncIterable<string[]>;
  /** Those that were parked, if `unowned` leaves them out. */
  parked?(prefix: string): Promise<string[]>;
  /** Puts them among those that `unowned` lists. */
  unpark?(): Promise<void>;
  /** One record, read without owning its key. */
  peek(key: string, record: string): Promise<Uint8Array | undefined>;
  /**
   * Becomes the owner of a key, which need not exist yet. If it has a live owner, that one is fenced
   * off with `takeOver`, and otherwise this resolves to `undefined`.
   */
  claim(key: string, options: ClaimOptions): Promise<Claim | undefined>;
  /** Ends its claims as `release` does, without waiting for a database that is down. */
  close(): Promise<void>;
}

/** Each write resolves once it is part of the transaction, and happens if that commits. */
export interface TransactionLogs {
  feeds: FeedLogs;
  mailboxes: Pick<MailLogs, "post">;
  groups: Pick<SharedGroups, "publish">;
}

export interface ClaimOptions {
  takeOver: boolean;
  /** How long a store that expires its keys keeps this one after its last owner. May be `Infinity`. */
  keepMs: number;
  /** Called at most once, when the claim is found to have ended by no act of its owner. */
  onEnded(error: ClaimEndedError): void;
}

export interface Claim {
  /** The key's records as they were when it was claimed. Empty if it did not exist. */
  readonly records: ReadonlyMap<string, Uint8Array>;
  /**
   * Applies a change whole or not at all, and resolves once a crash cannot lose it. An owner has one
   * commit pending at a time, and the bytes are good until it settles. While the database cannot be
   * reached it waits. It rejects with `ClaimEndedError`, or with why the database refused.
   */
  commit(change: Change): Promise<void>;
  /** A log's entries from offset `from` on, in order, stopping once they have reached `maxBytes`. */
  read(log: string, from: number, maxBytes: number): Promise<Uint8Array[]>;
  /** Lets go of the key, so that another owner can have it at once. Never rejects. */
  release(): Promise<void>;
  /** Like `release`, in a store whose other users should not adopt the key. */
  park?(): Promise<void>;
  /** Deletes the key with all that it holds, and lets go of it. */
  erase(): Promise<void>;
}

/** By key, each record by name. */
export type RecordsByKey = Map<string, Map<string, Uint8Array>>;

/** What one commit does to the store. */
export interface Change {
  /** `undefined` deletes a record. */
  records: [name: string, bytes: Uint8Array | undefined][];
  /** In each log, offsets are safe integers that only grow. */
  append: { log: string; offset: number; bytes: Uint8Array }[];
  /** Deletes the entries from offset `from` up to but not including `to`, after the appends. */
  remove: { log: string; from: number; to: number }[];
  /** Whether it leads to space being freed, so that a database which is full should still take it. */
  freesSpace?: boolean;
}

/** The key has another owner now, or the database has lost something that was committed to it. */
export class ClaimEndedError extends HoldfastError {
  override name = "ClaimEndedError";
  readonly reason: "taken" | "data-lost";

  constructor(reason: "taken" | "data-lost", message: string) {
    super(message);
    this.reason = reason;
  }
}

export function storeClosedError(): HoldfastError {
  return new HoldfastError("the store is closed");
}

/** Whether several processes can have it open. */
export function isShared(store: OpenStore): boolean {
  return store.groups !== undefined;
}

export function isTakeover(error: unknown): boolean {
  return error instanceof ClaimEndedError && error.reason === "taken";
}

/** Shares out clients' names among the tabs of a browser. */
export interface Tabs {
  /**
   * Waits until no other tab has this name, or with none picks this tab's own, and holds it until the
   * store is closed. `signal` ends that wait. `report` is told if the browser has deleted the store.
   */
  take(
    name: string | undefined,
    signal: AbortSignal | undefined,
    report: (error: Error) => void,
  ): Promise<string>;
  /** The names of closed tabs that have messages or queued calls to send. */
  withUnsent(): Promise<string[]>;
  /** Runs `use`, unless another tab is borrowing the name. `onWanted` hears if its own tab returns. */
  borrow(name: string, onWanted: () => void, use: () => Promise<void>): Promise<void>;
}

/** The servers that share a store, and a way for them to talk. */
export interface SharedServers {
  readonly id: string;
  listen(listener: ServerListener): Promise<void>;
  /** Enrols this server, and resolves to the other live ones that have enrolled. */
  others(): Promise<string[]>;
  /** Messages from one server arrive in order. After an outage, the last few may come again. */
  tell(id: string, text: string): Promise<void>;
}

export interface ServerListener {
  onMessage(text: string): void;
  /** Messages may have been lost, and this server may no longer be enrolled. */
  onGap(): void;
}

export interface Broadcast {
  channel: string;
  /** The members that it is not for. */
  except: string[];
  bytes: Uint8Array;
}

/**
 * Groups that span servers. Each is a set of members and a log of broadcasts, which the server that
 * owns a member reads on its behalf. Every method waits while the database cannot be reached.
 */
export interface SharedGroups extends Watched {
  /**
   * Adds a member unless it is one, and resolves to its cursor: the number of the last broadcast that
   * it does not need. Broadcasts are numbered consecutively.
   */
  join(group: string, member: string): Promise<Cursor>;
  leave(group: string, member: string): Promise<void>;
  members(group: string): Promise<string[]>;
  /** Appends once, in call order, and resolves to the number of members that it is for. */
  publish(group: string, broadcast: Broadcast): Promise<number>;
  /**
   * The broadcasts after a cursor, stopping once they have reached `maxBytes`. Resolves to `"gap"` if
   * some are gone, whether the log outgrew its limit or the database lost data.
   */
  read(
    group: string,
    after: Cursor,
    maxBytes: number,
  ): Promise<(Broadcast & { cursor: Cursor })[] | "gap">;
  /** These members have safely queued everything up to `cursor`, so the log need not keep it for them. */
  advance(group: string, members: string[], cursor: Cursor): Promise<void>;
  /** Tells the group's senders that a member is still receiving, though no cursor has moved. */
  keepWaiting?(group: string): Promise<void>;
}

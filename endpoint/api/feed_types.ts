/** The public shape of feeds. */

/** What a feed keeps. They are stored when it is made, and later ones are ignored. */
export interface FeedOptions {
  /** Past this many messages, the oldest go. The default is no limit. */
  maxMessages?: number;
  /** Past this encoded size, the oldest go. Default 16 MiB. */
  maxBytes?: number;
  /** This long after its last append, the whole feed goes. The default is a day. */
  ttlMs?: number;
}

/** One message of a feed. */
export interface FeedItem<Value = unknown> {
  /** Opaque text. Pass it as `after` to read on from here. */
  cursor: string;
  /** What was appended. */
  value: Value;
}

/** What `read({ snapshot })` yields in place of the messages that came before it. */
export interface FeedSnapshot<Snapshot = unknown> {
  /** Opaque text. Pass it as `after` to read on from here. */
  cursor: string;
  /** What `snapshot` returned. */
  snapshot: Snapshot;
}

/** A `pg` client inside a `BEGIN`. With a `postgresStore`, a write that is given one commits with it. */
export interface Transaction {
  /** Runs one statement, with `$1`, `$2` and so on for its values. */
  // deno-lint-ignore no-explicit-any -- As in `pg`, only the application knows its rows.
  query(text: string, values?: unknown[]): Promise<{ rows: any[] }>;
}

/** Where `read` starts, and when it gives up. */
export interface ReadOptions {
  /** Starts after this cursor. */
  after?: string | null;
  /** With no `after`, starts with the last so many messages. `Infinity` is all that are kept. */
  last?: number;
  /** Throws `"feed-idle"` once it has waited this long for a message. */
  idleTimeoutMs?: number;
  /** Makes the loop throw the signal's reason. */
  signal?: AbortSignal;
}

/** What `feed.inspect()` resolves to. */
export interface FeedReport {
  /** A feed is `"missing"` before it is made, and once it has expired or been deleted. */
  state: "missing" | "open" | "ended";
  /** The last message's cursor, or `null` if there is none. */
  cursor: string | null;
  /** When it was last appended to or ended, or `null` if it is missing. */
  lastAppendAt: Date | null;
}

/** A named log that any number of readers take at their own pace, with no gap or repeat. */
export interface Feed<Value = unknown> {
  /** What `server.feed` was given. */
  readonly name: string;
  /** Aborts when the feed ends, expires or is deleted, on whichever server, or this one has closed. */
  readonly signal: AbortSignal;
  /**
   * Resolves to the message's cursor once it is stored. With `after`, it rejects as `"feed-conflict"`
   * unless that is the last cursor, or is `null` and there is none.
   */
  append(
    value: Value,
    options?: { after?: string | null; transaction?: Transaction },
  ): Promise<string>;
  /**
   * Takes no more messages. Readers finish, or throw, once they have read the rest. They get the text
   * only of a `RemoteError`, `FeedError` or `RefusedError`. Any other error goes to `onError`.
   */
  end(error?: unknown, options?: { transaction?: Transaction }): Promise<void>;
  /** Removes the feed. Its writers get `"feed-ended"`, and its readers `"feed-gap"`. */
  delete(): Promise<void>;
  /** How it stands in the store now. */
  inspect(): Promise<FeedReport>;
  /**
   * With no cursor, or in place of a `"feed-gap"`, it yields what `snapshot` returns, and then the
   * messages after that. Only on Postgres does `snapshot` get a transaction, which is read-only.
   */
  read<Snapshot, Client extends Transaction = Transaction>(
    options: Omit<ReadOptions, "last"> & { snapshot: (transaction: Client) => Snapshot },
  ): AsyncIterableIterator<FeedItem<Value> | FeedSnapshot<Awaited<Snapshot>>>;
  /** Yields stored messages, and then new ones as they come. It waits for a feed that is not made yet. */
  read(options?: ReadOptions): AsyncIterableIterator<FeedItem<Value>>;
}

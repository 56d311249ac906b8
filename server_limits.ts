/** The limits and tuning values of servers and stores. A page that has neither loads none of them. */

const KiB = 1024;
const MiB = 1024 * KiB;

/** What an option is when it is left out. A process with little memory lowers the limits on memory. */
export const SERVER_DEFAULTS = {
  shutdownTimeoutMs: 10_000,
  maxHandshakes: 1024,
  maxSessions: 100_000,
  maxBufferedBytes: 1024 * MiB,
  maxMemoryBytes: 2048 * MiB,
  maxBacklogBytes: 16 * MiB,
  presenceGraceMs: 5_000,
  trustedProxies: 0,
} as const;

// Sessions.

/** About what a running call takes in memory besides its input. */
export const CALL_BYTES = 3 * KiB;
/** About what a decoded value takes in memory, without its text, bytes or members. */
export const DECODED_BYTES = { number: 16, string: 32, key: 64, object: 64, builtIn: 192 } as const;
/** A request of fewer values is not looked through, and each counts as an object. */
export const MIN_WEIGHED_ITEMS = 32;
/** About what a stored session takes when it holds no message. Any other takes half of that or less. */
export const IDLE_SESSION_BYTES = 16 * KiB;
/** The same for a stored one that has ended, and what that takes in its store. */
export const ENDED_SESSION_BYTES = 32 * KiB;
export const STORED_SESSION_BYTES = 1 * KiB;
/** What the records of one lane each way take in a store. */
export const STORED_LANE_BYTES = 512;
/** A user with no more sessions than this never gives one up for `maxSessions`, unless that is low. */
export const USUAL_SESSIONS = 32;
/** A user's ended sessions that `rateLimit` may be holding back before new ones are turned away. */
export const MAX_HELD_BACK_SESSIONS = 16;
/** After a look at all sessions, how many times as long a server goes without another. */
export const REST_FACTOR = 20;
/** What a method is expected to return before it has, and how much of a forecast each result keeps. */
export const UNKNOWN_RESULT_BYTES = 1 * MiB;
export const FORECAST_DECAY = 0.9;
/** So that a good few calls may always run together. */
export const MAX_EXPECTED_RESULT_BYTES = 4 * MiB;
/** What a session's running calls may hold, however much its user has left in memory. */
export const SMALL_CALLS_BYTES = 256 * KiB;
/** Bounds on how long a call waits for the results of others to come. */
export const MIN_RESULT_WAIT_MS = 100;
export const MAX_RESULT_WAIT_MS = 2_000;
/** How long code that runs on with an ended session, and gets nowhere, still counts as busy. */
export const ABANDONED_MS = 60_000;
/** The longest wait before `onSession` runs again: for an open session, and for one that has ended. */
export const MAX_RETRY_MS = 30_000;
export const MAX_ENDED_RETRY_MS = 3_600_000;
/** An ended session spends a wait that is this long in the store. */
export const PUT_OFF_MS = 1_000;
/** A server that is over `maxMemoryBytes` ends sessions until it holds this share of it. */
export const SHED_TO = 0.9;
/** Bounds on how often a server looks through the ended sessions in its store. */
export const MIN_SWEEP_MS = 250;
export const MAX_SWEEP_MS = 3_600_000;
/** How many ended sessions a server reads from its store at a time. */
export const ENDED_SESSIONS_STEP = 256;
/** And how many it brings back into memory. */
export const ENDED_SESSIONS_TAKEN = 16;
/** How many that no handler is using it keeps in memory: with unread messages, and as many without. */
export const IDLE_ENDED_SESSIONS = 512;
/** How much of a stored backlog is read at a time. With one more frame, it fits the largest slab. */
export const PAGE_BYTES = 192 * KiB;
/** The same for all of a session's lanes in one direction. A page has at least one frame. */
export const ALL_PAGES_BYTES = 16 * MiB;
/** How long a change that nobody waits for looks out for a commit to share. */
export const LAZY_COMMIT_MS = 20;
/** A server's default `keepLostMs`, and the least that Valkey keeps a key past its resume timeout. */
export const KEEP_LOST_MS = 30 * 24 * 3_600_000;
/** Over all its members, how much a group queues before it lets the links run. */
export const BROADCAST_BURST_BYTES = 32 * MiB;
/** Over all its members, how far a group's sender runs ahead of the fastest one. */
export const BROADCAST_AHEAD_BYTES = 64 * MiB;
/** How long a group's sender waits when no member keeps up, before it goes on without them. */
export const BROADCAST_STALL_MS = 1_000;
/** How many runs of broadcasts a lane tells from the session's own messages between them. */
export const MAX_BROADCAST_RUNS = 64;
/** A broadcast is acknowledged with the next heartbeat, unless its session holds more than this. */
export const UNHURRIED_BYTES = 32 * KiB;
/** A broadcast of this size is stored once for all members, even if others are waiting with it. */
export const SHARED_BROADCAST_BYTES = 2 * KiB;
/** A client says so once its store holds this many ended sessions for their unread messages. */
export const UNREAD_SESSIONS = 20;
/** How long a session that moves to another server waits for its loops, or a call for its link. */
export const MOVE_WAIT_MS = 2_000;
/** How many sessions move at a time, how many of those are looked for, and how often and how long. */
export const MOVE_BATCH = 256;
export const MOVE_SAMPLE = 8;
export const MOVE_POLL_MS = 20;
export const MAX_MOVE_BATCH_MS = 1_000;
/** The share of a shutdown's time within which every idle session has moved. */
export const MOVE_SHARE = 0.85;
/** How long `reconnect` keeps a session on its server for its calls, and a handshake waits for that. */
export const MAX_STAY_MS = 10_000;
export const STAY_WAIT_MS = 250;
/** How long a client whose identity has changed waits for its stored messages to be handled. */
export const RENEW_WAIT_MS = 30_000;
/** How long after a shutdown's deadline the calls that have not started get to reach the store. */
export const HAND_OVER_GRACE_MS = 500;
/** How long a queued call waits for an earlier run from its outbox, which its caller has given up on. */
export const STALE_RUN_MS = 10_000;
/** What `rateLimit` holds back is let through in steps that are at least this far apart. */
export const RATE_STEP_MS = 5;
/** What a server spends on remembering how sessions ended. */
export const MAX_ENDINGS_BYTES = 16 * MiB;

// Feeds and mailboxes.

export const FEED_DEFAULTS = {
  maxMessages: Infinity,
  maxBytes: 16 * MiB,
  ttlMs: 24 * 3_600_000,
} as const;
export const MAIL_TTL_MS = 7 * 24 * 3_600_000;
/** A feed or mailbox leaves this many times its size free for others, up to this share of the room. */
export const KEPT_FREE_FACTOR = 4;
export const KEPT_FREE_SHARE = 1 / 4;
/** A mailbox whose user has no session leaves this share more. */
export const ONLINE_MAIL_SHARE = 1 / 8;
/** The most that one write to a feed or mailbox takes, unless a single message is larger. */
export const LOG_WRITE_MESSAGES = 1_000;
export const LOG_WRITE_BYTES = 256 * KiB;
/** How much of a feed or mailbox is read at a time. */
export const LOG_PAGE_BYTES = 64 * KiB;
/** What a message that waits to be written takes in memory besides its bytes. */
export const PENDING_WRITE_BYTES = 256;
/** Small messages that wait to be appended share buffers of this size. */
export const PACKER_BYTES = 8 * KiB;
/** The most that a cursor and its keys add to a feed's message. */
export const FEED_ITEM_BYTES = 64;
/** How many pages of feeds a server reads from its store at once. */
export const MAX_FEED_READS = 16;
/** About what it takes to watch a feed for its signal, and with no store to remember a deletion. */
export const FEED_SIGNAL_BYTES = 3 * KiB;
export const FEED_DELETION_BYTES = 2 * KiB;
/** The pages that a feed with several readers keeps for those that lag, and that all feeds keep. */
export const FEED_CACHE_PAGES = 64;
export const FEED_CACHE_BYTES = 2 * MiB;
export const ALL_FEED_CACHES_BYTES = 32 * MiB;
/** A read that is later than this cannot show that a feed expired with nothing more written. */
export const FEED_NEWS_MS = 1_000;
/** A session gets no more of its mailbox while this many of its copies are unacknowledged. */
export const MAX_COPIES = 1024;
/** How many runs of letters a stored session remembers through a restart, in case one is rejected. */
export const STORED_LETTER_RUNS = 32;
/** How long a sweep that failed, or a copy that found its session full, waits to be tried again. */
export const LOG_RETRY_MS = 1_000;
/** What a feed's message counts for in a page besides its size: about what its cursor adds. */
export const FEED_MESSAGE_COST = 40;
/** In memory and in SQLite, a feed's messages are packed into runs of about this size. */
export const FEED_RUN_BYTES = 16 * KiB;
/** What a mailbox's message counts for besides its size. */
export const LETTER_COST = 256;
/** With no store, about what a letter takes beyond that, and what its mailbox does. */
export const MEMORY_MAIL_BYTES = { letter: 512, mailbox: 1536 } as const;
/** How long one server has to report an expired message, before any may report it again. */
export const MAIL_LEASE_MS = 60_000;
/** How many expired feeds or messages are dealt with at a time. */
export const LOG_SWEEP_STEP = 256;
/** With no store: about what a record or entry takes besides its bytes, and how many share an array. */
export const MEMORY_ITEM_BYTES = 256;
export const MEMORY_BLOCK_ENTRIES = 512;

// Between servers.

/** How long a question to another server waits before it is put again, and how often it is put. */
export const ASK_AGAIN_MS = 500;
export const MAX_ASKS = 120;
/** How long a group's first presence waits for a server that does not answer. */
export const PRESENCE_WAIT_MS = 1_000;
/** How many issues `validated` sends back, and the characters of each one's message or key. */
export const MAX_ISSUES = 100;
export const MAX_ISSUE_LENGTH = 256;
/** The encoded size of one user's presence data. */
export const MAX_PRESENCE_BYTES = 1024;
/** The least time between two changes of data that one loop over a presence yields. */
export const PRESENCE_DATA_MS = 50;
export const SESSIONS_PER_PAGE = 1_000;
export const MIN_LEASE_MS = 100;
export const MAX_LEASE_MS = 10 * 60_000;
export const RENEWALS_PER_LEASE = 4;
/** How often a sender that is far ahead of a group's members looks again. */
export const GROUP_PACE_MS = 10;
/** A group's log drops its oldest broadcasts past this, and members that needed them find a gap. */
export const MAX_GROUP_LOG_BYTES = 64 * MiB;

// The SQLite store.

/** How long opening a file waits for another process, which may be exiting or only inspecting. */
export const SQLITE_BUSY_MS = 500;
/** How long commits wait for another process that has the write lock, as for a checkpoint. */
export const SQLITE_LOCKED_MS = 30_000;
/** How long either rests between tries, at most. */
export const SQLITE_RETRY_MS = 40;
/** How long a look at the write-ahead log holds, and how long after a commit there is one more. */
export const SQLITE_TRUST_MS = 10;
export const SQLITE_RECHECK_MS = 100;
/** What the write-ahead log is cut back to after a large transaction. */
export const SQLITE_WAL_BYTES = 8 * MiB;
/** Free space that a file keeps for reuse. Past this, and half the file, it is given back. */
export const SQLITE_SLACK_BYTES = 8 * MiB;
/** How much is erased or given back in one turn of the event loop. */
export const SQLITE_ERASE_ENTRIES = 512;
export const SQLITE_SHRINK_BYTES = 2 * MiB;

// The IndexedDB store.

/**
 * How long a tab waits for its last page to let go of their session: after a reload, and after any
 * other start. A duplicated tab looks like one of those, and always waits in vain.
 */
export const RELOAD_WAIT_MS = 5_000;
export const NAVIGATION_WAIT_MS = 1_000;
/** How often a client looks for what closed tabs left unsent, and how long it gives each of them. */
export const CLOSED_TABS_CHECK_MS = 5_000;
export const CLOSED_TAB_SEND_MS = 30_000;
/** How many of a log's entries are asked for at a time. */
export const INDEXEDDB_READ_ENTRIES = 32;

// The Valkey store.

export const VALKEY_DEFAULTS = { prefix: "holdfast:", leaseMs: 10_000 } as const;
/** A connection that owes an answer and stays silent this long is given up. */
export const VALKEY_SILENCE_MS = 5_000;
/** How many times it is checked in that time. Each check pings a socket that is idle. */
export const VALKEY_SILENCE_CHECKS = 5;
/** A request is given the time to travel at this rate, for as long as Valkey answers pings. */
export const VALKEY_SLOW_BYTES_PER_MS = 64;
/** A request fails when a Valkey that is up has hung up on it this many times. */
export const VALKEY_MAX_HANG_UPS = 3;
/** How long a subscription that was refused waits to be asked for again. */
export const VALKEY_RESUBSCRIBE_MS = 1_000;
/** The longest rest between tries to reconnect. A short lease shortens it. */
export const VALKEY_RETRY_MS = 250;
/** How often Sentinels or a cluster are asked where the primaries are, and how soon after trouble. */
export const VALKEY_LOCATE_MS = 1_000;
export const VALKEY_RELOCATE_MS = 100;
/** After this many tries in a row that a cluster turns away, a partition has an outage. */
export const VALKEY_QUIET_REDIRECTS = 10;
/** How long one of them has to answer. */
export const VALKEY_PROBE_MS = 2_000;
/** How long replicas have to catch up before that is an outage. The wait goes on. */
export const VALKEY_WAIT_MS = 1_000;
/** How often a primary that has requests is asked how many replicas it has in sync. */
export const VALKEY_RECOUNT_MS = 50;
/** A replica is in sync if it is at most this far behind, and has reported this lately. */
export const VALKEY_IN_SYNC_BYTES = 1 * MiB;
export const VALKEY_IN_SYNC_SECONDS = 2;
/** How long a failover is given behind a plain URL, whose host does not say. */
export const VALKEY_FAILOVER_MS = 30_000;
/** Valkey's default `cluster-node-timeout`, for a cluster that will not say what it has. */
export const VALKEY_NODE_TIMEOUT_MS = 15_000;
/** How long past their timeouts Sentinels or a cluster are given to notice that a node is gone. */
export const VALKEY_FAILOVER_MARGIN_MS = 3_000;
/** How long closing waits for Valkey to confirm the releases. */
export const VALKEY_CLOSE_MS = 1_000;
/** An owned key expires this much later than asked, so that idle ones need refreshing only rarely. */
export const VALKEY_EXPIRY_SLACK_MS = 60 * 60_000;
export const VALKEY_REFRESH_MS = VALKEY_EXPIRY_SLACK_MS / 3;
/** How long a group, or the store's own bookkeeping, outlives its last use. */
export const VALKEY_IDLE_MS = 30 * 24 * 60 * 60_000;
/** How many keys or broadcasts one script goes through, since Valkey does nothing else meanwhile. */
export const VALKEY_STEP = 1_000;
/** The share of `maxmemory` that mail may take. */
export const VALKEY_MAIL_SHARE = 1 / 2;
/** What a letter takes there beyond its cost, if it is alone in its mailbox. */
export const VALKEY_LETTER_BYTES = 512;

// The HTTP link.

/** The body of one request. A client sends no more than one write. */
export const MAX_HTTP_BODY_BYTES = 512 * KiB;
/** How long a poll is held with nothing to say. Proxies often give up at 30 s. */
export const HTTP_POLL_MS = 20_000;
/** How long a browser may remember a preflight's answer, in seconds. */
export const HTTP_PREFLIGHT_S = 7_200;
/** How long a port waits for a connection's next request, and for how many. Proxies often keep one for 60 s. */
export const HTTP_IDLE = { ms: 65_000, connections: 10_000 } as const;
/** What the requests on their way to other servers may hold in all, and what each counts for at least. */
export const HTTP_RELAY_BYTES = { all: 64 * MiB, each: 4 * KiB } as const;
/** How long after closing its HTTP server an application has to shut Holdfast down in its own way. */
export const HTTP_CLOSED_MS = 1_000;

// The Postgres store.

export const POSTGRES_DEFAULTS = { schema: "holdfast", leaseMs: 10_000 } as const;
/** How long a connection has to open, and at first a request to be answered. Each silence doubles that. */
export const POSTGRES_CONNECT_MS = 5_000;
export const POSTGRES_SILENCE_MS = 10_000;
export const POSTGRES_RETRY_MS = 250;
/** How long closing waits for Postgres to confirm the releases. */
export const POSTGRES_CLOSE_MS = 1_000;
/** The connections that a server has for reads and claims. */
export const POSTGRES_READ_CONNECTIONS = 3;
/** A server looks for news this soon after some, and then less and less often, down to the second. */
export const POSTGRES_POLL_MS = { busy: 10, idle: 100 } as const;
/** The most that one transaction takes: of keys or logs, of their steps, and about how many bytes. */
export const POSTGRES_BATCH = { names: 256, steps: 1_000, bytes: 4 * MiB } as const;
/** How long a connection waits in line for a log that a transaction holds. */
export const POSTGRES_LOCK_MS = 1_000;
/** How long the transaction of `once` or of a snapshot may go without a query. */
export const POSTGRES_IDLE_MS = 30_000;
/** A log that a transaction has held for this long is reported. */
export const POSTGRES_LOCKED_MS = 10_000;
/** The first page of a log that is read. Each further one is four times as large. */
export const POSTGRES_PAGE = { rows: 256, readBytes: 256 * KiB, writeBytes: 16 * KiB } as const;
/** How often what has expired is deleted, and how old the mailboxes' total may be. */
export const POSTGRES_TIDY_MS = 60_000;
export const POSTGRES_TOTALS_MS = 1_000;
/** How long `once` keeps a result. */
export const ONCE_KEPT_MS = 30 * 24 * 3_600_000;
/** The longest JSON that the SQL functions take. It cannot hold more than `MAX_ITEMS`. */
export const MAX_SQL_VALUE_BYTES = 1 * MiB;

/** How long an answer of `chatMethods` is kept, and by default how long its writer may be silent. */
export const ANSWER_TTL_MS = 3_600_000;
export const ANSWER_IDLE_MS = 10_000;
/** The answers that one server writes for one user at a time. */
export const MAX_ANSWERS = 32;
/** How many of an answer's chunks may be on their way to the store. */
export const ANSWER_CHUNKS_AHEAD = 256;

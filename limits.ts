/** Defaults, limits and tuning values. `docs/reference.md` says what happens past each limit. */

const KiB = 1024;
const MiB = 1024 * KiB;

/** What an option is when it is left out. A process with little memory lowers the limits on that. */
export const DEFAULTS = {
  heartbeatMs: 5_000,
  resumeTimeoutMs: 5 * 60_000,
  storedResumeTimeoutMs: 7 * 24 * 3_600_000,
  closeTimeoutMs: 30_000,
  windowBytes: 4 * MiB,
  maxMessageBytes: 16 * MiB,
  shutdownTimeoutMs: 10_000,
  handshakeTimeoutMs: 10_000,
  maxHandshakes: 1024,
  maxSessions: 100_000,
  maxBufferedBytes: 1024 * MiB,
  maxMemoryBytes: 2048 * MiB,
  maxBacklogBytes: 16 * MiB,
  maxSpoolBytes: 1024 * MiB,
  presenceGraceMs: 5_000,
  name: "default",
  producerBufferCapacity: 512,
} as const;

// Values. Both sides apply these, so they are part of the wire protocol.

/** Levels of arrays, objects, maps and sets in one message. */
export const MAX_DEPTH = 128;
/** Values in one message, keys included. Decoded, each can cost 100 times its encoded size. */
export const MAX_ITEMS = 2 ** 20;
/** The magnitude of a `bigint`. Decoding one takes quadratic time. */
export const MAX_BIGINT_BYTES = 1 * KiB;
/** The most that `windowBytes` and `maxMessageBytes` may be set to. */
export const MAX_OPTION_BYTES = 1024 * MiB;

// Frames and sessions. These are part of the wire protocol too.

/** The slack lets a 64 KiB payload share one frame with its CBOR head. */
export const MAX_PAYLOAD_BYTES = 64 * KiB + 64;
/** Every part of a split message but the last is at least this long. */
export const MIN_PART_BYTES = 1 * KiB;
export const MAX_HANDSHAKE_BYTES = 16 * KiB;
/** What a frame costs the window on top of its payload: about what it takes to keep track of it. */
export const FRAME_COST = 256;
/** What one session may hold in each direction, unless its options need more for one channel. */
export const MAX_SESSION_BYTES = 64 * MiB;
/** Named channels that one session has open. */
export const MAX_CHANNELS = 4096;
export const MAX_NAME_LENGTH = 256;
/** Calls in progress in each direction, and as many follows. */
export const MAX_CALLS = 1024;
/** No call starts while the requests of those in progress in its direction weigh this much. */
export const MAX_CALL_WEIGHT = 16 * MiB;
/** A request weighs its encoded size, and this for each item, which takes far more once decoded. */
export const ITEM_WEIGHT = 16;
/** The `after` of a follow. */
export const MAX_CURSOR_LENGTH = 1024;
/** Longer reasons and error messages are cut short before they are sent. */
export const MAX_REASON_LENGTH = 4096;
/** What an envelope may add to the rejected message that it brings back. */
export const REJECTION_BYTES = 32 * KiB;

// Tuning.

/** The least that `maxSessionBytes` may be set to. */
export const MIN_SESSION_BYTES = 4 * KiB;
/** About what one end of a lane, and one running call, take in memory besides their messages. */
export const LANE_END_BYTES = 1 * KiB;
export const CALL_BYTES = 1 * KiB;
/** The same for each item of a request, once it is decoded. */
export const DECODED_ITEM_BYTES = 64;
/** About what a session takes when it holds no message. */
export const IDLE_SESSION_BYTES = 20 * KiB;
/** A server that is over `maxMemoryBytes` ends sessions until it holds this share of it. */
export const SHED_TO = 0.9;
/** How many async methods start in a row before those that have finished get to show their results. */
export const STARTS_PER_TURN = 8;
/** How long streams may keep the event loop from the links, and every how many items they look. */
export const STREAM_SLICE_MS = 4;
export const ITEMS_PER_CLOCK_READ = 16;
export const SLICES_PER_SLEEP = 4;
/** How long a cancelled stream has to stop, and a close to finish once it has cancelled its calls. */
export const CANCEL_GRACE_MS = 250;
/** How long a follow that the peer declined waits to be made again. */
export const FOLLOW_RETRY_MS = 100;
/** The share of `REJECTION_BYTES` that the error may take. */
export const REJECTION_ERROR_BYTES = 28 * KiB;
/** How long a followed method runs on with no link. */
export const FOLLOW_LINGER_MS = 15_000;
/** Cancelled streams of one session whose methods have not stopped. */
export const MAX_LEFTOVER_STREAMS = 8192;
/** Bounds on how often a server looks through the ended sessions in its store. */
export const MIN_SWEEP_MS = 250;
export const MAX_SWEEP_MS = 3_600_000;
/** How many ended sessions a server reads from its store at a time. */
export const ENDED_SESSIONS_STEP = 256;
/** How many that no handler is using it keeps in memory: with unread messages, and as many without. */
export const IDLE_ENDED_SESSIONS = 512;
/** How far a call's stream runs ahead of its reader, unless a long link needs more. */
export const STREAM_WINDOW_BYTES = 512 * KiB;
/** How long an acknowledgement that nobody waits for looks out for a write to share. */
export const ACK_DELAY_MS = 10;
/** That wait doubles, up to this, while messages keep coming and nothing goes the other way. */
export const MAX_ACK_DELAY_MS = 640;
/** In one such wait, no more than this many writes carry an acknowledgement that nobody waits for. */
export const SHARED_WRITES_PER_ACK_DELAY = 8;
/** While it works through a run of requests, a side sends its answers after this many. */
export const CALLS_PER_WRITE = 64;
/** How long a message waits for company while the application keeps the event loop busy. */
export const BATCH_DELAY_MS = 1;
/** The same, when other links are being written to all that time. */
export const MAX_BATCH_DELAY_MS = 250;
/** On a slow link, about how long an urgent frame may queue behind others. */
export const MAX_QUEUE_MS = 2_000;
/** A frame of calls that is this small may pass the ones that wait for room on the link. */
export const URGENT_FRAME_BYTES = 4 * KiB;
/** After this much has passed, the frame that waits gets its turn. */
export const MAX_OVERTAKING_BYTES = 16 * KiB;
/** Bounds on the bytes that may be on any other link before the peer reports reading them. */
export const MIN_FLIGHT_BYTES = 256 * KiB;
export const MAX_FLIGHT_BYTES = 16 * MiB;
/** How often a sender that has reached that bound measures the link again. */
export const PROBE_MS = 20;
/** A lane that has a link to itself may add what the link carries in this time, up to this much. */
export const SOLO_FLIGHT_MS = 40;
export const SOLO_FLIGHT_BYTES = 1.5 * MiB;
/** How long a lane has to have been alone for that. */
export const SOLO_AFTER_MS = 250;
/** While receipts lie unread, such a lane goes this many times its last pace, so that can grow. */
export const UNREAD_RECEIPTS_GAIN = 2;
/** The most that frames received one after another share of one buffer. */
export const MAX_RECEIVE_BUFFER_BYTES = 1 * MiB;
/** A write leaves without waiting for more once this much is ready. */
export const WRITE_BYTES = 256 * KiB;
/** A frame this large is written from where it lies. Smaller ones are gathered into one write. */
export const DIRECT_WRITE_BYTES = 16 * KiB;
/** How many bytes of messages are decoded ahead of the application. */
export const DECODE_AHEAD_BYTES = 8 * KiB;
/** A lone message up to this size is quicker to decode from a copy than where it lies. */
export const MAX_COPIED_BYTES = 256;
/** A batch stops growing at this encoded size, because its messages are all decoded at once. */
export const MAX_BATCH_BYTES = 256 * KiB;
/** The sizes of pooled scratch space. The last two hold one and four full frames. */
export const SLAB_BYTES = [256, 1 * KiB, 4 * KiB, 16 * KiB, 65 * KiB, 260 * KiB] as const;
export const MAX_SLAB_BYTES = SLAB_BYTES[SLAB_BYTES.length - 1];
/** The unused scratch space of each size that the process keeps. */
export const POOL_BYTES = [1 * MiB, 2 * MiB, 4 * MiB, 2 * MiB, 2 * MiB, 8 * MiB] as const;
/** cbor-x's working buffer is given up once a message has grown it past this. */
export const MAX_ARENA_BYTES = 5 * MiB;
/** How much of a stored backlog is read at a time. With one more frame, it fits the largest slab. */
export const PAGE_BYTES = 192 * KiB;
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
/** Heartbeats fall on this many instants of a period, so that a crowd's share a wake-up. */
export const HEARTBEAT_SLOTS = 16;
export const MISSED_HEARTBEATS = 3;
export const MIN_REDIAL_MS = 50;
export const MAX_REDIAL_MS = 5_000;
/** A redial waits three heartbeats longer than it should need, and at least this much longer. */
export const MIN_DIAL_MS = 1_000;
/** How long `createClient` waits for its last server, while another could give it a new session. */
export const OWNER_WAIT_MS = 2_000;
/** How long a client waits before it asks a `credentials` function again, after each refusal. */
export const REFUSAL_DELAYS_MS = [100, 400, 1_000, 2_000] as const;
/** And once its store holds this many ended sessions for the sake of their unread messages. */
export const UNREAD_SESSIONS = 20;
/** How many times in a row a client's store may fail to give it a session before the client stops. */
export const STORED_SESSION_TRIES = 3;
/** How many times `connect` opens at one URL whose links break, or whose server is leaving. */
export const FIRST_DIAL_TRIES = 4;
/** How long the links of sessions that `shutdown` had to abort get to carry the news. */
export const ABORT_GRACE_MS = 100;
/** How long a session that moves to another server waits for its loops, or a call for its link. */
export const MOVE_WAIT_MS = 2_000;
/** How long a client whose identity has changed waits for its stored messages to be handled. */
export const RENEW_WAIT_MS = 30_000;
/** How long after a shutdown's deadline the calls that have not started get to reach the store. */
export const HAND_OVER_GRACE_MS = 500;
/** What `rateLimit` holds back is let through in steps that are at least this far apart. */
export const RATE_STEP_MS = 5;
/** How long a side that has finished stays for the peer to hear of it. */
export const LINGER_MS = 2_000;
/** How long a link whose write has failed is still read, unless that fails first. */
export const LAST_READ_MS = 100;
/** What a server spends on remembering how sessions ended. */
export const MAX_ENDINGS_BYTES = 16 * MiB;
/** Finished channels that stay reachable by name because the application has not read their end. */
export const UNREAD_ENDS_KEPT = 64;
/** The most that a socket of Node reads at once, and about the most that it reads ahead. */
export const SOCKET_READ_BYTES = 256 * KiB;
/** How long a listener rests after a failed accept, such as one for lack of file descriptors. */
export const ACCEPT_RETRY_MS = 50;

// Feeds and mailboxes.

export const FEED_DEFAULTS = {
  maxMessages: Infinity,
  maxBytes: 16 * MiB,
  ttlMs: 24 * 3_600_000,
} as const;
export const MAIL_TTL_MS = 7 * 24 * 3_600_000;
/** A longer `ttlMs` is taken as this: 100 years. */
export const MAX_TTL_MS = 36_500 * 24 * 3_600_000;
/** The share of `maxBufferedBytes` that all feeds may hold in memory, and all mailboxes anywhere. */
export const LOG_SHARE = 1 / 4;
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
export const SESSIONS_PER_PAGE = 1_000;

// WebSocket.

/** The HTTP request or response that opens a WebSocket, cookies included. */
export const MAX_HTTP_HEAD_BYTES = 16 * KiB;
/** Unread bytes at which a built-in WebSocket's link fails. An honest peer stays under half. */
export const MAX_INBOX_BYTES = 2 * MAX_FLIGHT_BYTES;
/** Unsent bytes at which a write to a built-in WebSocket waits, and how often it looks again. */
export const MAX_OUTBOX_BYTES = 2 * MiB;
export const OUTBOX_POLL_MS = 4;
/** A page that is going trusts its farewell to a link only if that has been quiet for this long. */
export const QUIET_LINK_MS = 1_000;

// The SQLite store.

/** How long opening a file waits for another process, which may be exiting or only inspecting. */
export const SQLITE_BUSY_MS = 500;
/** How long commits wait for another process that has the write lock, as for a checkpoint. */
export const SQLITE_LOCKED_MS = 30_000;
/** How long either rests between tries, at most. */
export const SQLITE_RETRY_MS = 40;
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
export const VALKEY_MIN_LEASE_MS = 100;
export const VALKEY_MAX_LEASE_MS = 10 * 60_000;
export const VALKEY_RENEWALS_PER_LEASE = 4;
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
/** How often a sender that is far ahead of a group's members looks again. */
export const VALKEY_PACE_MS = 10;
/** A group's log drops its oldest broadcasts past this, and members that needed them find a gap. */
export const MAX_GROUP_LOG_BYTES = 64 * MiB;
/** Connections that may wait to be accepted, as when every client redials at once. */
export const LISTEN_BACKLOG = 4096;

/** Defaults, limits and tuning values. `docs/reference.md` says what happens past each limit. */

const KiB = 1024;
const MiB = 1024 * KiB;

/** What an option is when it is left out. */
export const DEFAULTS = {
  heartbeatMs: 5_000,
  resumeTimeoutMs: 5 * 60_000,
  storedResumeTimeoutMs: 7 * 24 * 3_600_000,
  closeTimeoutMs: 30_000,
  windowBytes: 4 * MiB,
  maxMessageBytes: 16 * MiB,
  handshakeTimeoutMs: 10_000,
  maxSpoolBytes: 1024 * MiB,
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
/** About what one end of a lane takes in memory besides its messages. */
export const LANE_END_BYTES = 1 * KiB;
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
/** The driver yields after writing to this many links, so that the next ones reuse their slabs. */
export const LINKS_PER_FLUSH = 32;
/** What a side keeps of the frames that come while it is still deciding on the handshake. */
export const MAX_EARLY_BYTES = { client: 4 * MiB, server: 64 * KiB } as const;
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
/**
 * A lane that has a link to itself may add what the link carries in this time, up to this much. Without
 * that and `UNREAD_RECEIPTS_GAIN`, bulk on loopback ran at 0.59 to 0.70 of its rate, and without the
 * gain alone, small objects at 0.77 to 0.85.
 */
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
export const SLAB_BYTES: readonly number[] = [0.25, 1, 2, 4, 8, 16, 65, 260].map((n) => n * KiB);
export const MAX_SLAB_BYTES = SLAB_BYTES[SLAB_BYTES.length - 1];
/** Frames leave the end of such a slab free, so that they fit in another with WebSocket's headers. */
export const MAX_FRAMES_BYTES = MAX_SLAB_BYTES - 256;
/** The unused scratch space of each size that the process keeps. */
export const POOL_BYTES: readonly number[] = [1, 2, 2, 4, 4, 2, 2, 8].map((n) => n * MiB);
/** cbor-x's working buffer is given up once a message has grown it past this. */
export const MAX_ARENA_BYTES = 5 * MiB;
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
/** How many times in a row a client's store may fail to give it a session before the client stops. */
export const STORED_SESSION_TRIES = 3;
/** How many times `connect` opens at one URL whose links break, or whose server is leaving. */
export const FIRST_DIAL_TRIES = 4;
/** How long the links of sessions that `shutdown` had to abort get to carry the news. */
export const ABORT_GRACE_MS = 100;
/** How long a side that has finished stays for the peer to hear of it. */
export const LINGER_MS = 2_000;
/** How long a link whose write has failed is still read, unless that fails first. */
export const LAST_READ_MS = 100;
/** Finished channels that stay reachable by name because the application has not read their end. */
export const UNREAD_ENDS_KEPT = 64;
/** The most that a socket of Node reads at once. */
export const SOCKET_READ_BYTES = 256 * KiB;
/** How long a listener rests after a failed accept, such as one for lack of file descriptors. */
export const ACCEPT_RETRY_MS = 50;

// Feeds and mailboxes.

/** A longer `ttlMs` is taken as this: 100 years. */
export const MAX_TTL_MS = 36_500 * 24 * 3_600_000;

// WebSocket and HTTP.

/** The HTTP request or response that opens a WebSocket, cookies included. */
export const MAX_HTTP_HEAD_BYTES = 16 * KiB;
/** Some proxies close a WebSocket on a larger message. */
export const MAX_WEBSOCKET_BYTES = 64 * KiB - 1;
/** How long the first way of reaching a URL has to itself, before the second starts too. */
export const HEAD_START_MS = 1_500;
/** A streamed response that has not begun by now is being held back, so the link polls. */
export const HTTP_HELD_MS = 1_000;
/** How many requests a browser's tabs keep open to one host, and the longest rest of the others' polls. */
export const HTTP_PLACES = 3;
export const HTTP_REST_MS = 500;
/** Unsent bytes at which a write to a built-in WebSocket waits, and how often it looks again. */
export const MAX_OUTBOX_BYTES = 2 * MiB;
export const OUTBOX_POLL_MS = 4;
/** A page that is going trusts its farewell to a link only if that has been quiet for this long. */
export const QUIET_LINK_MS = 1_000;

/** Connections that may wait to be accepted, as when every client redials at once. */
export const LISTEN_BACKLOG = 4096;

/** How many queued calls a client has on their way, and beyond the first how many bytes of them. */
export const QUEUED_AHEAD = { calls: 32, bytes: 1 * MiB } as const;
/** How long a queued call whose method keeps failing is tried for. */
export const QUEUED_RETRY_MS = 10 * 60_000;

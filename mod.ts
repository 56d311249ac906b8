/**
 * Message sessions that outlive their connections. A message that `send` accepted is delivered once
 * and in order, or handed back with the reason.
 *
 * ```ts
 * import { connect, serve } from "@holdfast/holdfast";
 *
 * await using server = await serve("tcp://127.0.0.1:0", {
 *   async onSession(session) {
 *     for await (const message of session) await session.send(message);
 *     await session.close();
 *   },
 * });
 *
 * await using session = await connect(server.url);
 * await session.send({ hello: "world" });
 * await session.end();
 * for await (const reply of session) console.log(reply);
 * ```
 *
 * @module
 */
export { connect } from "./client/connect.ts";
export { serve } from "./server/serve.ts";
export { createClient } from "./client/client.ts";
export { type Schema, validated } from "./endpoint/calls/validated.ts";
export { memoryStore } from "./durability/memory_store.ts";
export { ProducerBuffer } from "./session/lanes/producer_buffer.ts";
export {
  BufferFullError,
  CallLostError,
  ConnectError,
  EncodeError,
  FeedError,
  HoldfastError,
  type LossReason,
  MessageTooLargeError,
  RefusedError,
  RejectedError,
  RemoteError,
  SessionClosedError,
  SessionLostError,
  type Unacknowledged,
  type UnacknowledgedMessage,
} from "./errors.ts";
export type {
  CallContext,
  ClientOptions,
  ConnectOptions,
  HookContext,
  Methods,
  Middleware,
  RejectedMessage,
  ServeOptions,
  SessionOptions,
  Telemetry,
} from "./endpoint/api/option_types.ts";
export type {
  Feed,
  FeedItem,
  FeedOptions,
  FeedReport,
  FeedSnapshot,
  ReadOptions,
  Transaction,
} from "./endpoint/api/feed_types.ts";
export type { Client, QueuedCall, QueuedCallOf } from "./endpoint/api/client_types.ts";
export type { HandedBack, InferMethods, Protocol, Side } from "./endpoint/api/protocol_types.ts";
export type { HoldfastEvent, SessionReport } from "./endpoint/api/report_types.ts";
export type { Store } from "./store/store.ts";
export type {
  BatchOptions,
  BroadcastOptions,
  CallOptions,
  Channel,
  ChannelOptions,
  FollowOptions,
  Group,
  MessageStream,
  Server,
  Session,
  SessionStats,
} from "./endpoint/api/session_types.ts";
export type {
  MailOptions,
  PresenceChange,
  PresenceOptions,
  SessionSummary,
  UndeliveredMessage,
  User,
} from "./endpoint/api/user_types.ts";
export type { HttpServer, Peer } from "./transport/link.ts";

/** The public shape of what an operator is shown: events, and a look inside a session. */
import type { LossReason } from "../../errors.ts";

/** What `onEvent` gets. It is plain data, and never holds a secret or a message's content. */
export interface HoldfastEvent {
  /** `"link-refused"` is a link that got no session: one that a server turned away, or a failed dial. */
  type:
    | "link-opened"
    | "link-lost"
    | "link-refused"
    | "session-opened"
    | "session-resumed"
    | "session-ended"
    | "store-gone"
    | "store-back"
    | "replica-lost";
  /** The session that it happened to, if any. */
  sessionId?: string;
  /** That session's user, if it has one. */
  user?: string;
  /** The other end of the link. For a failed dial, it is the URL. */
  address?: string;
  /** How a session ended. */
  reason?: "closed" | LossReason;
  /** Why it happened, in words for a person. */
  cause?: string;
}

/** What `session.inspect()` returns. It is plain data, and holds no message's content. */
export interface SessionReport {
  /** The session's own. */
  id: string;
  /** The session's own. */
  state: "connecting" | "connected" | "reconnecting" | "closed";
  /** The session's own. */
  user: string | undefined;
  /** The other end of its latest link in this process. */
  address: string | undefined;
  /** How long ago the peer's last bytes came on that link. */
  lastHeardMs: number | undefined;
  /** Whether `rateLimit` is holding back any of its messages or calls. */
  isRateLimited: boolean;
  /** The channels that have not finished, whichever side named them. The default channel is `""`. */
  channels: {
    name: string;
    /** This side's messages that the peer has not acknowledged, and their bytes. */
    undelivered: number;
    undeliveredBytes: number;
    /** What those wait for. `"reader"` is the peer's application, which has yet to take them. */
    waitsFor: "reader" | "link" | "store" | undefined;
    /** The peer's messages that no loop has taken, and the bytes that they hold of the window. */
    unread: number;
    unreadBytes: number;
    /** Whether this side has a loop over the channel. */
    hasReader: boolean;
  }[];
  /** The calls in progress. `"in"` is a call of this side's method. */
  calls: { method: string; direction: "in" | "out"; state: "waiting" | "running" }[];
}

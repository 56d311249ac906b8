/** What `onEvent` is told of a session, and of its store. */
import { messageOf } from "../errors.ts";
import type { Transition } from "../session/lifecycle.ts";
import type { OpenStore } from "../store/store.ts";
import type { HoldfastEvent } from "./api/report_types.ts";
import type { Settings } from "./api/settings.ts";
import type { SessionHost } from "./session_host.ts";

export function emitFor(
  { settings, session: { id, user }, connection }: SessionHost,
  type: HoldfastEvent["type"],
  details?: Pick<HoldfastEvent, "reason" | "cause">,
): void {
  settings.emit?.({
    type,
    sessionId: id,
    ...user && { user },
    ...connection && { address: connection.address },
    ...details,
  });
}

/** A server's session can open with no link, so its directory says when it has. */
export function emitTransition(host: SessionHost, transition: Transition): void {
  const { life, loss, session, storage, connection } = host;
  if (transition === "linked") {
    emitFor(host, "link-opened");
    if (life.reconnects > 0) emitFor(host, "session-resumed");
    else if (!session.server) emitFor(host, "session-opened");
  } else if (transition === "unlinked" && connection) {
    emitFor(host, "link-lost", { cause: messageOf(connection.cause ?? "the peer hung up") });
  } else if (
    transition === "ended" && life.linkLostAt !== undefined && !storage?.end.wasSeenBefore
  ) {
    loss.closed.then((error) => {
      const details = error && { reason: error.reason, cause: error.message };
      emitFor(host, "session-ended", details ?? { reason: "closed" });
    });
  }
}

export function emitOutages(store: OpenStore, { emit, report }: Settings): void {
  store.onFault = report;
  store.onOutage = emit &&
    ((cause) =>
      emit(cause ? { type: "store-gone", cause: cause.message } : { type: "store-back" }));
  store.onReplicaLost = emit && ((cause) => emit({ type: "replica-lost", cause }));
}

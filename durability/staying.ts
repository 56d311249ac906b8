/**
 * Keeps a session on its server through a `reconnect`, for as long as it has calls in progress. The
 * new link may lead to another server, and a takeover would cut those calls short.
 */
import { MAX_STAY_MS, MOVE_POLL_MS } from "../server_limits.ts";
import { pause } from "../endpoint/runtime.ts";
import type { SessionStorage } from "./session_storage.ts";

export async function dropLinkAndStay(storage: SessionStorage, drop: () => void): Promise<void> {
  const { record, host, host: { life, loss } } = storage;
  const { attachment, clock } = life;
  if (!attachment) return;
  const until = record.staysUntil = clock.date() + MAX_STAY_MS;
  storage.save();
  await storage.committed();
  if (life.attachment === attachment) drop();
  // The last requests to arrive start once they are committed.
  await storage.committed();
  while (host.busy && life.state === "reconnecting" && clock.date() < until) {
    await pause(clock, MOVE_POLL_MS, loss.closed);
  }
  if (record.staysUntil !== until) return;
  record.staysUntil = undefined;
  storage.save();
}

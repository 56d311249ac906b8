import { KEEP_LOST_MS } from "../server_limits.ts";
import type { ClaimOptions, OpenStore } from "../store/store.ts";
import type { Endpoint, SessionHost } from "../endpoint/session_host.ts";
import { Committer } from "./committer.ts";

/** What the stored sessions of one client or server have in common. */
export interface StorageContext {
  readonly endpoint: Endpoint;
  readonly store: OpenStore;
  /** A client's limit for what it accepts while offline. */
  readonly spoolBytes: number;
  /** On a server, hears whenever an ended session has been used. */
  used?(host: SessionHost): void;
  /** Runs before the key of an ended session is let go of. Resolves to whether it may be erased. */
  retire(host: SessionHost): Promise<boolean>;
}

export function claimOptions(
  { settings, server }: Endpoint,
  takeOver: boolean,
  onEnded: ClaimOptions["onEnded"] = () => {},
): ClaimOptions {
  const { resumeTimeoutMs, keepLostMs = server ? KEEP_LOST_MS : Infinity } = settings;
  return { takeOver, keepMs: resumeTimeoutMs + Math.max(KEEP_LOST_MS, keepLostMs), onEnded };
}

/** Owns a key, or resolves to `undefined` if another owner has it and `takeOver` is false. */
export async function own(
  { store, endpoint }: StorageContext,
  key: string,
  takeOver: boolean,
): Promise<Committer | undefined> {
  const onEnded = (error: Error): void => committer?.fail(error);
  let committer: Committer | undefined = undefined;
  const claim = await store.claim(key, claimOptions(endpoint, takeOver, onEnded));
  return committer = claim && new Committer(claim, endpoint.clock);
}

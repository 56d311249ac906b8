import { KEEP_LOST_MS } from "../../limits.ts";
import type { ClaimOptions, OpenStore } from "../../store/store.ts";
import type { Settings } from "../api/settings.ts";
import type { Endpoint, SessionHost } from "../host/session_host.ts";
import { Committer } from "./committer.ts";

/** What the stored sessions of one client or server have in common. */
export interface StorageContext {
  readonly endpoint: Endpoint;
  readonly store: OpenStore;
  /** A client's limit for what it accepts while offline. */
  readonly spoolBytes: number;
  /** Runs before the key of an ended session is let go of. Resolves to whether it may be erased. */
  retire(host: SessionHost): Promise<boolean>;
}

export function claimOptions(
  { resumeTimeoutMs }: Settings,
  takeOver: boolean,
  onEnded: ClaimOptions["onEnded"],
): ClaimOptions {
  return { takeOver, keepMs: resumeTimeoutMs + KEEP_LOST_MS, onEnded };
}

/** Owns a key, or resolves to `undefined` if another owner has it and `takeOver` is false. */
export async function own(
  { store, endpoint: { settings, clock } }: Pick<StorageContext, "store" | "endpoint">,
  key: string,
  takeOver: boolean,
): Promise<Committer | undefined> {
  const owner: { committer?: Committer } = {};
  const options = claimOptions(settings, takeOver, (error) => owner.committer?.fail(error));
  const claim = await store.claim(key, options);
  return owner.committer = claim && new Committer(claim, clock);
}

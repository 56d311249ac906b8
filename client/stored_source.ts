import type { Settings } from "../endpoint/api/settings.ts";
import { rest } from "../endpoint/runtime.ts";
import type { SessionHost } from "../endpoint/session_host.ts";
import { messageOf } from "../errors.ts";
import { STORED_SESSION_TRIES } from "../limits.ts";
import { isTakeover } from "../store/store.ts";
import { type HeldName, holdName } from "./connect.ts";
import type { Target } from "./dialer.ts";
import type { CallStore } from "./queue/call_queue.ts";

/** Gives a client its sessions from a store, under one name. It gives none until the last has ended. */
export class StoredSource {
  /** The last session that it gave. */
  last: SessionHost | undefined;
  /** Ends a wait for another tab, or between two tries of a store that has failed. */
  readonly waits: AbortController = new AbortController();
  readonly #target: Target;
  readonly #onHeld: (name: HeldName) => void;
  /** What `onError` last heard since the store last gave a session, or failed to. */
  #lastReport: string | undefined;
  #name: HeldName | undefined;
  #lettingGo: Promise<void> | undefined;

  constructor(target: Target, onHeld: (name: HeldName) => void) {
    const report: Settings["report"] = (error, session) => {
      this.#lastReport = messageOf(error);
      target.settings.report(error, session);
    };
    this.#target = { ...target, settings: { ...target.settings, report } };
    this.#onHeld = onHeld;
  }

  /** Present while it holds the name. */
  get calls(): CallStore | undefined {
    return this.#name?.calls;
  }

  /** It takes several commits. After one has failed, it starts again from what the store has. */
  async next(restMs: () => number): Promise<SessionHost> {
    try {
      if (this.last?.storage?.end.isCommitted === false) await this.#rest(restMs());
      for (let tries = 1;; tries++) {
        try {
          if (!this.#name) {
            this.#onHeld(this.#name = await holdName(this.#target, this.waits.signal));
          }
          return this.last = await this.#name.nextSession();
        } catch (error) {
          const isLast = tries === STORED_SESSION_TRIES || isTakeover(error);
          // A session reports the failure of its own commit, and one try often fails as the last did.
          const isNews = messageOf(error) !== this.#lastReport && !this.waits.signal.aborted;
          if (isNews) this.#target.settings.report(error);
          await this.#rest(isLast ? 0 : restMs());
          if (isLast || this.waits.signal.aborted) throw error;
        }
      }
    } finally {
      this.#lastReport = undefined;
    }
  }

  async release(): Promise<void> {
    if (this.#name) this.#lettingGo = this.#name.release();
    this.#name = undefined;
    await this.#lettingGo;
  }

  async #rest(ms: number): Promise<void> {
    await this.release();
    await rest(this.#target.clock, ms, this.waits.signal);
  }
}

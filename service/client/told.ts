import type { Settings } from "../api/settings.ts";

/** A client that has more lost sessions than this in its store may be offered the oldest again. */
const REMEMBERED_LOSSES = 1_000;

/**
 * What the application has been told. After a failed commit a client starts again from its store,
 * where it finds the same lost sessions, and `onLost` must not get their messages twice.
 */
export class Told {
  /** Those that it was made with, but for `report` and `onLost`. */
  readonly settings: Settings;
  readonly #losses = new Set<string>();
  #lastError: unknown;

  constructor(settings: Settings) {
    const { report, onLost } = settings;
    this.settings = {
      ...settings,
      report: (error, session) => report(this.#lastError = error, session),
      onLost: onLost && ((error, session) => {
        const isRepeat = error.unacknowledged.length > 0 && !this.#isNew(session.id);
        return isRepeat ? undefined : onLost(error, session);
      }),
    };
  }

  /** A session reports the failure of its own commit, before whoever waited for that hears of it. */
  wasJustReported(error: unknown): boolean {
    return error === this.#lastError;
  }

  #isNew(id: string): boolean {
    const losses = this.#losses;
    if (losses.has(id)) return false;
    if (losses.add(id).size > REMEMBERED_LOSSES) losses.delete(losses.values().next().value!);
    return true;
  }
}

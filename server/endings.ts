import type { Connection } from "../endpoint/connection.ts";
import { pause } from "../endpoint/runtime.ts";
import type { SessionHost } from "../endpoint/session_host.ts";
import { LINGER_MS } from "../limits.ts";
import { MAX_ENDINGS_BYTES } from "../server_limits.ts";
import { writeWelcome } from "../session/handshake.ts";
import type { Directory } from "./directory.ts";
import { type Proof, proofOf } from "./proof.ts";

/** About what an entry costs beyond its farewell. */
const ENTRY_BYTES = 512;

/** What a client that resumes an ended session is told. */
interface LastWords {
  origin: string | undefined;
  farewell: Uint8Array;
}

interface RememberedEnding extends Proof, LastWords {
  expiresAt: number;
  /** Until then the client is likely enough to come back that a shutdown waits for it. */
  awaitedUntil: number;
}

export function lastWordsOf({ origin, life }: SessionHost): LastWords {
  return { origin, farewell: life.farewell! };
}

/**
 * A server's memory of how sessions ended, for clients that lost the link before they heard. It has
 * no timers, so it keeps no process alive.
 */
export class Endings {
  readonly #directory: Directory;
  readonly #entries = new Map<string, RememberedEnding>();
  #bytes = 0;
  #onConfirmed: ((id: string) => unknown) | undefined;

  constructor(directory: Directory) {
    this.#directory = directory;
  }

  remember(host: SessionHost): void {
    const { id, origin, life, storage } = host;
    const { reason, byPeer } = life.outcome!;
    if (byPeer || reason === "suspended" || storage?.end.isConfirmed) return;
    // A farewell acknowledges what its own commit holds, so it is not true until that has succeeded.
    life.lanes.afterCommit(() => {
      const now = life.clock.now();
      const expiresAt = now + Math.max(LINGER_MS, life.lanes.budget.agreed.resumeTimeoutMs);
      const awaitedUntil = reason === "closed" && host.connection
        ? life.linkLostAt! + LINGER_MS
        : now;
      const { secret, identity } = proofOf(host);
      const farewell = life.farewell!;
      this.#add(id, { secret, identity, origin, farewell, expiresAt, awaitedUntil });
      if (host.connection) this.#awaitConfirmation(host.connection, id);
    });
  }

  get(id: string): RememberedEnding | undefined {
    const ending = this.#entries.get(id);
    return ending && ending.expiresAt > this.#directory.clock.now() ? ending : undefined;
  }

  /** Tells a client that has come back how its session ended. */
  tell(connection: Connection, id: string, words: LastWords, tag: string | undefined): undefined {
    connection.greet(writeWelcome(this.#directory.settings, words.origin, tag));
    connection.linger();
    connection.finish(words.farewell);
    this.#awaitConfirmation(connection, id);
  }

  /** Resolves when the clients that were here lately know how their sessions ended, or `until`. */
  async confirmations(until: Promise<void>): Promise<void> {
    const now = this.#directory.clock.now();
    const awaited = new Map([...this.#entries].filter(([, ending]) => ending.awaitedUntil > now));
    if (awaited.size === 0) return;
    const last = [...awaited.values()].reduce((at, next) => Math.max(at, next.awaitedUntil), now);
    const all = new Promise<void>((resolve) => {
      this.#onConfirmed = (id) => awaited.delete(id) && awaited.size === 0 && resolve();
    });
    await pause(this.#directory.clock, last - now, Promise.race([all, until]));
  }

  async #awaitConfirmation(connection: Connection, id: string): Promise<void> {
    await connection.closed;
    if (!connection.heardBye) return;
    this.#delete(id);
    this.#onConfirmed?.(id);
    this.#directory.hostOf(id)?.storage?.end.confirm();
  }

  #add(id: string, ending: RememberedEnding): void {
    this.#delete(id);
    this.#entries.set(id, ending);
    this.#bytes += ENTRY_BYTES + ending.farewell.length;
    const now = this.#directory.clock.now();
    for (const [oldestId, oldest] of this.#entries) {
      if (this.#bytes <= MAX_ENDINGS_BYTES && oldest.expiresAt > now) break;
      this.#delete(oldestId);
    }
  }

  #delete(id: string): void {
    const ending = this.#entries.get(id);
    if (!ending) return;
    this.#entries.delete(id);
    this.#bytes -= ENTRY_BYTES + ending.farewell.length;
  }
}

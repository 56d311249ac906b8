/**
 * Builds the error of a lost session, and gives it to `closed` and `onLost`. With no `onLost`, a loss
 * that has cost messages goes to `onError`. Either happens once, and only for a session that was
 * handed to the application: a `connect` that fails reports the failure instead.
 */
import { HoldfastError, SessionLostError, type Unacknowledged } from "../errors.ts";
import { handBack } from "../session/lanes/hand_back.ts";
import { CLOSED, type Outcome } from "../session/lifecycle.ts";
import { guard } from "./promises.ts";
import type { SessionHost } from "./session_host.ts";

/** The IDs of the clients' sessions whose `onLost` is running, which must not be offered again. */
export const lossesBeingHandled: Set<string> = new Set();

/** An `AsyncLocalStorage`, which holds a session's ID while one of its methods runs. */
export interface MethodScope {
  run<T>(id: string, method: () => T): T;
  getStore(): string | undefined;
}

export function goesToOnLost(error: unknown): error is SessionLostError {
  return error instanceof SessionLostError && error.reason !== "suspended";
}

export class Loss {
  /** Whether a client sends the undelivered messages again, so that the application need not. */
  isResent = false;
  readonly #host: SessionHost;
  #closed: PromiseWithResolvers<SessionLostError | undefined> | undefined;
  #end: { error: SessionLostError | undefined } | undefined;
  /** `onLost` runs once the end is announced, or found in a store, and the session is handed over. */
  #announced = false;
  #handedOver = false;
  #hasReportedSend = false;

  constructor(host: SessionHost) {
    this.#host = host;
  }

  /** Resolves once the session has ended, and any store has that on record. */
  get closed(): Promise<SessionLostError | undefined> {
    return (this.#closed ??= Promise.withResolvers()).promise;
  }

  /** The error that ended the session, if one did. */
  get error(): SessionLostError | undefined {
    const { outcome } = this.#host.life;
    return outcome && (this.#end ??= { error: this.#describe(outcome) }).error;
  }

  /** The loss that an orderly end would be as things stand, for when the peer is closing. */
  foresee(): SessionLostError | undefined {
    return this.#describe(CLOSED);
  }

  /** Whether a handler that threw this has only met the end of a page, which is no error. */
  excuses(thrown: unknown): boolean {
    return this.#host.life.outcome?.unloaded === true && thrown === this.error;
  }

  /** The session has ended. */
  announce(): void {
    const { error } = this;
    const { storage } = this.#host;
    const announce = (): void => {
      (this.#closed ??= Promise.withResolvers()).resolve(error);
      this.#announced = true;
      if (this.#handedOver && !storage?.end.wasFound) this.#offer();
    };
    if (storage) storage.end.settle().then(announce);
    else announce();
  }

  /** The application has the session now, or would have if it had not ended in the store. */
  handOver(): void {
    const { storage } = this.#host;
    if (this.#handedOver || storage?.end.isOld) return;
    this.#handedOver = true;
    if (this.#announced || storage?.end.wasFound) this.#offer();
  }

  /** The messages that a client meant to send again are the application's after all. */
  giveBack(): void {
    this.isResent = false;
    this.closed.then(() => this.#offer());
  }

  /** Gets the error of a send that nobody awaited. The sends after it would fail in the same way. */
  sendFailed(error: unknown, wasAccepted: boolean): void {
    const { settings, session } = this.#host;
    const isHandedBack = wasAccepted && settings.onLost && goesToOnLost(error);
    if (this.#hasReportedSend || isHandedBack) return;
    this.#hasReportedSend = true;
    settings.report(error, session);
  }

  async #offer(): Promise<void> {
    const { error } = this;
    const { session, storage, settings: { onLost, report } } = this.#host;
    if (!goesToOnLost(error)) return;
    if (this.isResent) {
      if (!onLost || storage?.end.wasSeenBefore) return;
      const emptied = this.#errorOf(this.#host.life.outcome!, handBack([]));
      return await guard(() => onLost(emptied, session), (thrown) => report(thrown, session));
    }
    if (!onLost) return error.unacknowledged.length > 0 ? report(error, session) : undefined;
    if (!session.server) lossesBeingHandled.add(session.id);
    const handled = guard(() => onLost(error, session), (thrown) => report(thrown, session));
    await (storage?.end.keepDuring(handled) ?? handled);
    if (!session.server) lossesBeingHandled.delete(session.id);
  }

  #describe(outcome: Outcome): SessionLostError | undefined {
    const { storage, life } = this.#host;
    const messages = storage?.end.handBack() ?? handBack(life.lanes.channelSenders);
    if (outcome.reason === "closed" && messages.length === 0) return;
    return this.#errorOf(outcome, messages, storage && (() => this.#discard(messages.length)));
  }

  #errorOf(
    { reason, message, byPeer, cause }: Outcome,
    messages: Unacknowledged,
    discard?: () => Promise<void>,
  ): SessionLostError {
    if (reason === "closed") {
      const detail = "the peer closed before it had read everything";
      return new SessionLostError("closed-by-peer", detail, messages, {}, discard);
    }
    const detail = byPeer ? `the peer says: ${message}` : message;
    const options = cause === undefined ? {} : { cause };
    return new SessionLostError(reason, detail, messages, options, discard);
  }

  /** `listed` is the number of messages in the error whose `discard` was called. */
  async #discard(listed: number): Promise<void> {
    const { life, busy, storage } = this.#host;
    // A flush rejects while the peer is still closing, when more may yet be sent. The close waits
    // for running calls, so one of those cannot wait for the close.
    if (!life.outcome && !busy) await this.closed;
    if (listed === this.error?.unacknowledged.length) return await storage!.end.discard();
    throw new HoldfastError(
      "cannot discard: the session has not ended with just these messages " +
        "(use the error that closed or onLost gives)",
    );
  }
}

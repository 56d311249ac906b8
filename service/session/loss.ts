/**
 * Builds the error of a lost session, and knows who has had it.
 *
 * The application hears of a loss from `closed`, from a loop, or from a send, flush or close that it
 * awaits. `onLost` gets it as well, once, and only for a session that was handed to the application:
 * a `connect` that fails reports the failure instead. With no `onLost`, a loss that has cost messages
 * and that nobody has heard of is logged.
 */
import { HoldfastError, SessionLostError, type Unacknowledged } from "../../errors.ts";
import { handBack } from "../../session/lanes/hand_back.ts";
import { CLOSED, type Lifecycle, type Outcome } from "../../session/lifecycle.ts";
import { logError } from "../api/log.ts";
import type { AnySession, Settings } from "../api/settings.ts";
import { guard } from "../promises.ts";
import { atEndOfTurn } from "../runtime.ts";
import { watchedPromise } from "../watched.ts";
import type { StoragePart } from "./storage.ts";
import type { Throttle } from "./throttle.ts";

/** The IDs of the clients' sessions whose `onLost` is running, which must not be offered again. */
export const lossesInHand: Set<string> = new Set();

/** An `AsyncLocalStorage`, which holds a session's ID while one of its methods runs. */
export interface MethodScope {
  run<T>(id: string, method: () => T): T;
  getStore(): string | undefined;
}

/** What channels and calls need of their session. */
export interface SessionContext {
  readonly session: AnySession;
  readonly life: Lifecycle;
  readonly settings: Settings;
  readonly storage: StoragePart | undefined;
  readonly loss: Loss;
  /** Present on a server that has a `rateLimit`. */
  readonly throttle: Throttle | undefined;
  /** Whether a call is in progress. */
  readonly busy: boolean;
  /** Whether the application itself has called `close`. */
  readonly closeWasCalled: boolean;
  /** Present where a throw in `onSession` has to spare the loops of methods. */
  readonly methodScope: MethodScope | undefined;
  /** Whether it belongs to a server that is shutting down. */
  readonly isDraining: boolean;
  /** Resolves once the session has ended and holds no link. */
  released(): Promise<void>;
}

export class Loss {
  /** Resolves once the session has ended, and any store has that on record. */
  readonly closed: Promise<SessionLostError | undefined>;
  /** Whether the application knows that the session was lost, or has asked to be told. */
  heard = false;
  /** Whether a client sends the undelivered messages again, so that the application need not. */
  isResent = false;
  readonly #context: SessionContext;
  #resolveClosed!: (error: SessionLostError | undefined) => void;
  #end: { error: SessionLostError | undefined } | undefined;
  /** `onLost` runs when the second of these comes true. An end found in a store needs no announcing. */
  #announced = false;
  #handedOver = false;
  #logged = false;
  /** How many messages the application has had back before the end, from a peer that is closing. */
  #handedBackEarly = 0;

  constructor(context: SessionContext) {
    this.#context = context;
    this.closed = new Promise((resolve) => this.#resolveClosed = resolve);
  }

  /** The error that ended the session, if one did. */
  get error(): SessionLostError | undefined {
    const { outcome } = this.#context.life;
    return outcome && (this.#end ??= { error: this.#describe(outcome) }).error;
  }

  /** The loss that an orderly end would be as things stand, for when the peer is closing. */
  foresee(): SessionLostError | undefined {
    return this.#describe(CLOSED);
  }

  /** The error, for a caller that is about to give it to the application. */
  tell(): SessionLostError | undefined {
    this.heard = true;
    return this.error;
  }

  /** A promise that may be rejected with a loss, which counts as heard if anyone awaits it. */
  watchedPromise(): PromiseWithResolvers<void> {
    return watchedPromise((error) => {
      if (error === this.error) this.heard = true;
      else if (error instanceof SessionLostError) {
        this.#handedBackEarly = error.unacknowledged.length;
      }
    });
  }

  /** Whether this error hands back messages that the application has not had back already. */
  isNews(error: SessionLostError): boolean {
    return error.unacknowledged.length > this.#handedBackEarly;
  }

  /**
   * Whether a handler that threw this has only met the end of a page, which is no error. If that has
   * cost messages, the application has still not heard of them.
   */
  excuses(thrown: unknown): boolean {
    const { life, settings } = this.#context;
    if (!life.outcome?.unloaded || thrown !== this.error) return false;
    if (!settings.onLost && this.isNews(this.error!)) logError(thrown);
    return true;
  }

  /** The session has ended. */
  announce(): void {
    const { error } = this;
    const { storage } = this.#context;
    const announce = (): void => {
      this.#resolveClosed(error);
      this.#announced = true;
      if (this.#handedOver && !storage?.end.wasFound) this.#offer();
    };
    if (storage) storage.end.settle().then(announce);
    else announce();
  }

  /** The application has the session now, or would have if it had not ended in the store. */
  handOver(): void {
    const { storage } = this.#context;
    if (this.#handedOver || storage?.end.isOld) return;
    this.#handedOver = true;
    if (this.#announced || storage?.end.wasFound) this.#offer();
  }

  /** The messages that a client meant to send again are the application's after all. */
  giveBack(): void {
    this.isResent = this.heard = false;
    this.closed.then(() => this.#offer());
  }

  /** A send has been rejected with this error, and the application may not be awaiting it. */
  sendFailed(error: Error): void {
    const goesToOnLost = error instanceof SessionLostError && error.reason !== "suspended";
    if (!(goesToOnLost && this.#context.settings.onLost)) this.#logUnlessHeard(error);
  }

  /** For a session that the application may not be watching: reports a loss that matters. */
  reportUnlessHeard(): void {
    const { error, heard } = this;
    const { settings, session } = this.#context;
    const matters = error?.reason === "refused" || error?.unacknowledged.length;
    if (matters && !heard && !this.isResent && !settings.onLost) {
      settings.report(this.tell(), session);
    }
  }

  /** A `close` rejects only once the link has gone, so this waits for that too. */
  async #logUnlessHeard(error: Error): Promise<void> {
    if (this.heard || this.#logged) return;
    this.#logged = true;
    await this.#context.released();
    atEndOfTurn(() => this.heard || logError(error));
  }

  async #offer(): Promise<void> {
    const { error } = this;
    const { session, storage, settings: { onLost, report } } = this.#context;
    if (!error || error.reason === "suspended") return;
    if (this.isResent) {
      if (!onLost || storage?.end.wasSeenBefore) return;
      const emptied = this.#errorOf(this.#context.life.outcome!, handBack([]));
      return await guard(() => onLost(emptied, session), (thrown) => report(thrown, session));
    }
    if (!onLost) {
      if (!this.isNews(error)) return;
      // Nothing else would say that messages wait in the store.
      return storage?.end.wasFound ? report(this.tell(), session) : this.#logUnlessHeard(error);
    }
    if (!session.server) lossesInHand.add(session.id);
    await guard(() => onLost(error, session), (thrown) => report(thrown, session));
    if (!session.server) lossesInHand.delete(session.id);
  }

  #describe(outcome: Outcome): SessionLostError | undefined {
    const { storage, life } = this.#context;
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

  /** `listed` is how many messages the error that was asked has. */
  async #discard(listed: number): Promise<void> {
    const { life, busy, storage } = this.#context;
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

/**
 * A client's messages, which keep their order from one session to the next.
 *
 * They all go to one session until it has ended. The next gets what that one handed back, and then
 * whatever has had to wait: for a session that was closing, or for a store to give the next one.
 */
import type { Encoded } from "../codec/encode.ts";
import { BufferFullError, count, SessionLostError } from "../errors.ts";
import { FRAME_COST } from "../limits.ts";
import { sessionBytes } from "../session/lanes/budget.ts";
import { undelivered } from "../session/lanes/hand_back.ts";
import type { Settings } from "../endpoint/api/settings.ts";
import type { SessionHost } from "../endpoint/session_host.ts";
import { RESOLVED } from "../endpoint/promises.ts";
import { flushAll, logOf } from "../endpoint/channels/all_channels.ts";
import { encodeMessage } from "../endpoint/channels/encode_message.ts";
import { goesToOnLost } from "../endpoint/loss.ts";
import { reported } from "../endpoint/unawaited.ts";
import { isSameUser } from "./refusals.ts";

/** A send or a flush, on whichever session it gets. */
type Step = (host: SessionHost) => Promise<void>;

export class Outbox {
  /** The session that has the latest messages. */
  host: SessionHost | undefined;
  /** Present while no session is on its way, with the reason. */
  givenUp: { error: unknown } | undefined;
  waitingBytes = 0;
  readonly #settings: Settings;
  readonly #waiting: ({ step: Step } & PromiseWithResolvers<void>)[] = [];
  /** Sends that share a promise on their session share one here too. */
  #lastSend: { onSession: Promise<void>; outer: Promise<void> } | undefined;
  #lastReported: unknown;

  constructor(settings: Settings) {
    this.#settings = settings;
  }

  /** Throws if the value cannot be accepted. */
  send(value: unknown, channel: string): Promise<void> {
    const { host } = this;
    if (!host || !this.#isOpen || this.#waiting.length > 0) {
      const encoded = this.#capture(value, channel);
      return reported(this.#later(this.#sendStep(channel, [encoded])), this.reportUnawaited);
    }
    const onSession = host.channels.get(channel).send(value);
    if (onSession === RESOLVED) return RESOLVED;
    if (onSession !== this.#lastSend?.onSession) {
      const outer = reported(this.#accepted(host, channel, onSession), this.reportUnawaited);
      this.#lastSend = { onSession, outer };
    }
    return this.#lastSend.outer;
  }

  flush(): Promise<void> {
    const { host } = this;
    const isNow = host && this.#waiting.length === 0;
    return reported(isNow ? this.#flush(host) : this.#later(this.#flush), this.reportUnawaited);
  }

  /** Goes on in this session, unless the last one has yet to end. */
  moveTo(next: SessionHost): void {
    const last = this.host;
    if (last && !last.life.outcome) return;
    this.host = next;
    if (last?.loss.isResent) this.#resend(last, next);
    if (!this.#isOpen) return;
    this.waitingBytes = 0;
    for (const { step, resolve } of this.#waiting.splice(0)) resolve(step(next));
  }

  /** No session will come for what is waiting. */
  giveUp(error: unknown): void {
    const { host } = this;
    if (host?.loss.isResent && hasLostData(host)) host.loss.giveBack();
    this.givenUp = { error };
    this.waitingBytes = 0;
    for (const { reject } of this.#waiting.splice(0)) reject(error);
  }

  get #isOpen(): boolean {
    const { outcome, closing } = this.host!.life;
    return !outcome && !closing;
  }

  #capture(value: unknown, channel: string): Encoded {
    const message = encodeMessage(this.#settings, value, channel);
    const cost = FRAME_COST + message.bytes.length;
    const limit = sessionBytes(this.#settings);
    if (this.waitingBytes + cost > limit) {
      throw new BufferFullError(
        `${count(this.waitingBytes)} bytes of messages are waiting for a session; the limit is ` +
          `${count(limit)} (await each send)`,
      );
    }
    this.waitingBytes += cost;
    return message;
  }

  /** With no values, it only waits as a send does. */
  #sendStep(channel: string, values: Encoded[]): Step {
    return async (host) => {
      const sending = host.channels.get(channel).sendEncoded(values.splice(0));
      await this.#accepted(host, channel, sending);
    };
  }

  #later(step: Step): Promise<void> {
    if (this.givenUp) return Promise.reject(this.givenUp.error);
    this.#waiting.push({ step, ...Promise.withResolvers() });
    return this.#waiting.at(-1)!.promise;
  }

  /**
   * Waits for a send that a session has accepted. After a loss its message may have been delivered,
   * and is sent again or handed back, so the send fails only if a store has not kept it.
   */
  async #accepted(host: SessionHost, channel: string, sending: Promise<void>): Promise<void> {
    const log = logOf(host, channel);
    const commit = log?.nextCommit ?? 0;
    try {
      await sending;
    } catch (error) {
      if (!(error instanceof SessionLostError)) throw error;
      await host.loss.closed;
      const isKept = !log || (hasLostData(host) ? log.isInMemory : log.lastCommit >= commit);
      if (!isKept) throw error;
      // Waiting for room in the next session is what slows a sender down.
      if (host.loss.isResent) await this.#onNext(host, this.#sendStep(channel, [])).catch(() => {});
    }
  }

  readonly #flush: Step = async (host) => {
    try {
      await flushAll(host);
    } catch (error) {
      if (!(error instanceof SessionLostError)) throw error;
      // A flush fails as soon as the peer starts to close, and that may yet read everything.
      const loss = await host.loss.closed;
      if (!loss) return;
      // A resend from the store has only what was committed.
      const mayMiss = host.storage && !hasLostData(host) && !host.storage.end.isCommitted;
      if (!host.loss.isResent || mayMiss) throw loss;
      await this.#onNext(host, this.#flush);
    }
  };

  #onNext(last: SessionHost, step: Step): Promise<void> {
    return this.host === last ? this.#later(step) : step(this.host!);
  }

  /** Gets the error of a send or flush that nobody awaited. Many may fail with the same one. */
  readonly reportUnawaited = (error: unknown): void => {
    if (error === this.#lastReported || (this.#settings.onLost && goesToOnLost(error))) return;
    this.#settings.report(this.#lastReported = error);
  };

  #resend(last: SessionHost, next: SessionHost): void {
    const { outcome, lanes } = last.life;
    // `durability/resend.ts` has moved them from the store.
    if (last.storage && !hasLostData(last)) return;
    next.userTag ??= last.userTag;
    if (!isSameUser(last.userTag, next.userTag)) return void (last.loss.isResent = false);
    try {
      for (const { channel, value } of undelivered(lanes)) {
        next.life.lanes.enqueue(channel, value);
      }
    } catch (cause) {
      const message = `it cannot take what the last session handed back (${outcome!.message})`;
      last.loss.isResent = false;
      next.life.end({ reason: "refused", message, cause });
    }
  }
}

/** Whether all that this session handed back can be had again, from memory or from its store. */
export function canResend(host: SessionHost): boolean {
  return !hasLostData(host) || host.storage!.isInMemory;
}

function hasLostData({ storage }: SessionHost): boolean {
  return storage !== undefined && !storage.isOwned && !storage.mayHaveNewOwner;
}

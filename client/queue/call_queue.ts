/**
 * A client's queued calls. They go to one session at a time, several ahead, each naming the one before
 * it (see `server/turns.ts`). Once one of them comes back with no final answer, no more are sent until
 * all have come back. Then the queue rests, and starts again from its oldest.
 *
 * With a store, a call is sent only once it is stored, and its answer is stored before it is given. So
 * a restart neither loses an answer nor runs the method again for one that had come.
 */
import { decode } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import { checkName, isPlainObject } from "../../endpoint/api/checks.ts";
import type { QueuedCall } from "../../endpoint/api/client_types.ts";
import { QUEUED } from "../../endpoint/calls/envelope.ts";
import { isPeersFault } from "../../endpoint/calls/failures.ts";
import { OutgoingCall } from "../../endpoint/calls/outgoing_call.ts";
import { coalesced, RESOLVED } from "../../endpoint/promises.ts";
import { afterPromises, pause } from "../../endpoint/runtime.ts";
import type { SessionHost } from "../../endpoint/session_host.ts";
import {
  BufferFullError,
  CallLostError,
  count,
  HoldfastError,
  RefusedError,
  RemoteError,
  SessionClosedError,
} from "../../errors.ts";
import { LINGER_MS, MIN_REDIAL_MS, QUEUED_AHEAD, QUEUED_RETRY_MS } from "../../limits.ts";
import { Backoff } from "../../session/backoff.ts";
import type { Timer } from "../../session/clock.ts";
import { newTicket } from "../../session/handshake.ts";
import { sessionBytes } from "../../session/lanes/budget.ts";
import type { Target } from "../dialer.ts";
import { isSameUser, OTHER_USER } from "../refusals.ts";
import { Entry, idOf, type SavedCall } from "./queued_call.ts";

/** The part of a client's store that has its queued calls. */
export interface CallStore {
  /** As they were when it was opened, oldest first. */
  readonly saved: SavedCall[];
  /** `undefined` deletes a call. One write at a time. */
  write(calls: [id: string, saved: SavedCall | undefined][]): Promise<void>;
}

export interface QueueOwner {
  /** `list` has been replaced. */
  changed(): void;
  /** Its server is leaving, and has turned a call away. */
  declined(host: SessionHost): void;
  /** The application wants something done. Throws if the client is closed. */
  wake(verb: string): void;
  /** Present with a store. It waits while that is being opened. */
  store?(): Promise<CallStore>;
}

export class CallQueue {
  readonly #target: Target;
  readonly #owner: QueueOwner;
  /** Random text for this start of the client, which begins the ID of each call. */
  readonly #outbox: string;
  readonly #backoff: Backoff;
  /** By ID, oldest first. */
  #entries = new Map<string, Entry>();
  #list: readonly QueuedCall[] | undefined;
  #bytes = 0;
  #numbered = 0;
  #order = 0;
  #host: SessionHost | undefined;
  #userTag: string | undefined;
  /** The calls that are on their way, their size, and the turn of the last. */
  readonly #sent = new Map<Entry, OutgoingCall>();
  #sentBytes = 0;
  #turn = 0;
  /** Present once a call has come back with no final answer: how long to rest after the others. */
  #restMs: number | undefined;
  #rest: Timer | undefined;
  /** The calls that the store does not have as they stand, and why the last write failed. */
  readonly #unsaved = new Set<Entry>();
  #reported: unknown;
  /** The latest deletion of a call that is done. */
  #deleting: Promise<unknown> | undefined;
  #isClosed = false;

  constructor(target: Target, owner: QueueOwner) {
    this.#target = target;
    this.#owner = owner;
    this.#outbox = newTicket(target.random).id;
    this.#backoff = new Backoff(target.random);
  }

  get list(): readonly QueuedCall[] {
    return this.#list ??= [...this.#entries.values()].flatMap((e) => e.isAccepted ? e.call : []);
  }

  get isUnused(): boolean {
    return this.#order === 0;
  }

  /** Whether a call waits for its next try, and so keeps the others waiting. */
  get isHeldUp(): boolean {
    return this.list.some(({ state, error }) => state === "waiting" && error !== undefined);
  }

  async add(method: string, input: unknown, options?: unknown): Promise<QueuedCall> {
    const { settings } = this.#target;
    this.#owner.wake("enqueue");
    checkName(method, "method");
    if (isPlainObject(options)) {
      throw new TypeError("enqueue takes no options (to give up, discard)");
    }
    const sent = settings.beforeSend ? settings.beforeSend(input, { method }) : input;
    const bytes = encode(sent, settings.maxMessageBytes, settings.useToJSON);
    const limit = sessionBytes(settings);
    if (this.#bytes + bytes.length > limit) {
      const held = `the outbox holds ${count(this.#bytes)} bytes`;
      throw new BufferFullError(
        `cannot enqueue "${method}": ${held}; the limit is ${count(limit)}`,
      );
    }
    const place = { outbox: this.#outbox, number: ++this.#numbered, order: ++this.#order };
    const saved = { ...place, method, input: bytes, userTag: this.#userTag, restedMs: 0 };
    const entry = this.#insert(saved);
    try {
      if (this.#owner.store) await this.#save(entry);
    } catch (error) {
      this.#remove(entry);
      this.#unsaved.add(entry);
      this.#send();
      throw error;
    }
    entry.isAccepted = true;
    this.#changed();
    return entry.call;
  }

  async retry(entry: Entry): Promise<void> {
    if (entry.call.state !== "failed" || entry.isLeaving) return;
    this.#owner.wake("retry");
    entry.waitAgain();
    this.#changed();
    await this.#save(entry);
  }

  async discard(entry: Entry): Promise<void> {
    if (entry.isLeaving) return;
    if (this.#owner.store) this.#owner.wake("discard");
    if (entry.isWaiting) entry.fail(new DOMException("the call was discarded", "AbortError"));
    this.#remove(entry);
    this.#sent.get(entry)?.abort(entry.call.error);
    this.#changed();
    await this.#save(entry);
  }

  /** Takes the client's latest session, each time that it may have changed. */
  use(host: SessionHost | undefined, userTag: string | undefined): void {
    if (userTag) this.#bind(userTag);
    this.#host = host;
    this.#userTag = userTag;
    this.#send();
  }

  /** The store has been opened. Its calls go before those that were made meanwhile. */
  load(stored: SavedCall[]): void {
    const own = this.#entries;
    const leaving = new Set(Array.from(this.#unsaved, ({ call }) => call.id));
    this.#entries = new Map();
    for (const saved of stored.splice(0)) {
      this.#order = Math.max(this.#order, saved.order);
      if (own.has(idOf(saved)) || leaving.has(idOf(saved))) continue;
      const entry = this.#insert(saved), { answer } = saved;
      entry.isAccepted = true;
      // Later, so that the application first finds it in the outbox.
      if (answer) afterPromises(() => this.#isClosed || this.#conclude(entry, decode(answer)));
    }
    const hasFound = this.#entries.size > 0;
    // The store may have been emptied since it last had them.
    for (const [id, entry] of own) {
      this.#entries.set(id, entry);
      entry.saved.order = ++this.#order;
      if (entry.isAccepted) this.#saveLater(entry);
    }
    if (hasFound) this.#changed();
  }

  /** Fails the calls that are waiting, and returns how many there were. */
  failAll(error: unknown): number {
    const waiting = [...this.#entries.values()].filter((e) => e.isWaiting && e.isAccepted);
    for (const entry of waiting) {
      entry.fail(error);
      this.#saveLater(entry);
    }
    if (waiting.length > 0) this.#changed();
    return waiting.length;
  }

  /** Resolves once no call is waiting, or `mayGoOn` says no, and the store has caught up. */
  async finish(mayGoOn: () => boolean): Promise<void> {
    const { clock } = this.#target;
    const isWaiting = ({ call }: Entry): boolean => call.state === "waiting";
    while ([...this.#entries.values()].some(isWaiting) && mayGoOn()) {
      await new Promise<void>((resolve) => clock.after(MIN_REDIAL_MS, resolve));
    }
    if (!this.#owner.store) return;
    const written = this.#write().then(() => this.#deleting);
    await pause(clock, LINGER_MS, written.catch(() => {}));
  }

  /** Sends no more. The calls that are waiting stay in the store, or fail if there is none. */
  close(error: unknown): void {
    this.#isClosed = true;
    this.#rest?.cancel();
    if (this.#owner.store) return this.#entries.forEach((e) => e.isWaiting && e.abandon(error));
    const failed = this.failAll(error);
    if (failed === 0) return;
    const message =
      `the client has closed with ${count(failed)} queued calls that have no answer ` +
      "(they are in client.outbox)";
    this.#target.settings.report(new HoldfastError(message));
  }

  #insert(saved: SavedCall): Entry {
    const entry = new Entry(saved, this);
    this.#entries.set(idOf(saved), entry);
    this.#bytes += entry.bytes;
    return entry;
  }

  #remove(entry: Entry): void {
    entry.isLeaving = true;
    if (this.#entries.delete(entry.call.id)) this.#bytes -= entry.bytes;
  }

  /** What was accepted before the user was known, or as a guest, is for the first user that it gets. */
  #bind(userTag: string): void {
    for (const entry of this.#entries.values()) {
      if (entry.saved.userTag) continue;
      entry.saved.userTag = userTag;
      this.#saveLater(entry);
    }
  }

  #changed(): void {
    this.#list = undefined;
    this.#owner.changed();
    this.#send();
  }

  #send(): void {
    const host = this.#host;
    if (this.#isClosed || this.#restMs !== undefined || host?.life.state !== "connected") return;
    for (const entry of this.#entries.values()) {
      const isFull = this.#sent.size >= QUEUED_AHEAD.calls || this.#sentBytes >= QUEUED_AHEAD.bytes;
      if (isFull || !entry.isAccepted) return;
      if (entry.isWaiting && !this.#sent.has(entry)) this.#try(entry, host);
    }
  }

  async #try(entry: Entry, host: SessionHost): Promise<void> {
    const { outbox, number, method, userTag } = entry.saved;
    const previous = this.#sent.size > 0 ? this.#turn : null;
    const place = [outbox, number, ++this.#turn, previous];
    const call = new OutgoingCall(host.exchange, method, { name: QUEUED, place });
    this.#sent.set(entry, call);
    this.#sentBytes += entry.bytes;
    try {
      const fault = faultOf(host, userTag);
      this.#answered(entry, await (fault ? Promise.reject(fault) : call.call(entry.input)));
    } catch (error) {
      this.#failed(entry, host, error);
    }
    this.#sent.delete(entry);
    this.#sentBytes -= entry.bytes;
    if (this.#restMs === undefined) return this.#send();
    if (this.#sent.size > 0 || this.#isClosed) return;
    this.#rest = this.#target.clock.after(this.#restMs, () => {
      this.#restMs = undefined;
      this.#send();
    });
  }

  async #answered(entry: Entry, value: unknown): Promise<void> {
    this.#backoff.reset();
    if (!entry.isWaiting) return;
    if (this.#owner.store) {
      try {
        entry.saved.answer = encode(value);
      } catch {
        // `afterReceive` has made something of it that cannot be stored.
        entry.saved.answer = encode(undefined);
      }
      await this.#saveLater(entry);
    }
    this.#conclude(entry, value);
  }

  #conclude(entry: Entry, value: unknown): void {
    this.#remove(entry);
    entry.succeed(value);
    this.#changed();
    // By then the application has had its turn with the answer.
    if (this.#owner.store) {
      this.#deleting = new Promise<void>(afterPromises).then(() => this.#saveLater(entry));
    }
  }

  #failed(entry: Entry, host: SessionHost, error: unknown): void {
    const isLost = error instanceof CallLostError || error instanceof SessionClosedError;
    const isFault = isPeersFault(error);
    if (isFault) this.#backoff.tries ||= 1;
    if (isLost || isFault) this.#restMs ??= this.#backoff.next();
    if (error instanceof CallLostError && error.outcome === "not-started") {
      this.#owner.declined(host);
    }
    if (isLost || !entry.isWaiting || this.#isClosed) return;
    if (isFault && (entry.saved.restedMs += this.#restMs!) <= QUEUED_RETRY_MS) {
      entry.call.error = error as Error;
    } else entry.fail(error);
    this.#saveLater(entry);
    this.#changed();
  }

  /** Resolves once the store has the call as it stands, or has deleted it. */
  #save(entry: Entry): Promise<unknown> {
    if (!this.#owner.store) return RESOLVED;
    this.#unsaved.add(entry);
    return this.#write();
  }

  /** Never rejects. */
  #saveLater(entry: Entry): Promise<unknown> {
    return this.#save(entry).catch((error) => {
      this.#unsaved.add(entry);
      if (!this.#isClosed && error !== this.#reported) {
        this.#target.settings.report(this.#reported = error);
      }
    });
  }

  readonly #write = coalesced(async () => {
    if (this.#unsaved.size === 0) return;
    const store = await this.#owner.store!();
    const entries = [...this.#unsaved];
    this.#unsaved.clear();
    await store.write(
      entries.map(({ call, saved, isLeaving }) => [call.id, isLeaving ? undefined : saved]),
    );
  });
}

function faultOf(
  { life, userTag }: SessionHost,
  acceptedFor: string | undefined,
): Error | undefined {
  if (!isSameUser(acceptedFor, userTag)) return new RefusedError(OTHER_USER);
  if (life.lanes.budget.revision >= 2) return;
  return new RemoteError(
    "the server does not take queued calls (upgrade Holdfast there)",
    "unsupported",
  );
}

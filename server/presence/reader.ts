import { decode } from "../../codec/decode.ts";
import { onAbort } from "../../endpoint/abort.ts";
import type { PresenceChange } from "../../endpoint/api/user_types.ts";
import { sentAlone } from "../../endpoint/calls/streams.ts";
import type { Close } from "../../endpoint/channels/inbox.ts";
import { atEndOfTurn } from "../../endpoint/runtime.ts";
import { PRESENCE_DATA_MS } from "../../server_limits.ts";
import type { Timer } from "../../session/clock.ts";
import * as modules from "../../transport/node/modules.ts";
import type { Presence } from "./presence.ts";
import { type Listener, NetChanges } from "./tally.ts";
import type { View } from "./view.ts";

/** One loop over a group's presence. However slow it is, it holds one change for each user at most. */
export class PresenceReader implements AsyncIterableIterator<PresenceChange> {
  readonly #group: string;
  readonly #presence: Presence;
  readonly #signal: AbortSignal | undefined;
  /** Makes its own user present, and returns how to undo that. */
  readonly #visit: (() => () => void) | undefined;
  readonly #changes = new NetChanges();
  /** The data that it last gave for each user. */
  readonly #given = new Map<string, Uint8Array>();
  #view: View | undefined;
  #stage: "waiting" | "reset" | "changes" = "waiting";
  /** Runs after it has given data, so that what changes meanwhile comes as one. */
  #rest: Timer | undefined;
  #close: Close | undefined;
  #woken: PromiseWithResolvers<void> | undefined;
  #stopListening: (() => void) | undefined;
  #leave: (() => void) | undefined;

  constructor(group: string, presence: Presence, signal?: AbortSignal, visit?: () => () => void) {
    this.#group = group;
    this.#presence = presence;
    this.#signal = signal;
    this.#visit = visit;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  async next(): Promise<IteratorResult<PresenceChange>> {
    if (!this.#view && !this.#close) this.#start();
    while (!this.#close) {
      const value = this.#take();
      if (value) return (sentAlone.add(value), { done: false, value });
      await (this.#woken ??= Promise.withResolvers()).promise;
    }
    if (this.#close === "done") return { done: true, value: undefined };
    throw this.#close.error;
  }

  return(): Promise<IteratorResult<PresenceChange>> {
    this.#end("done");
    return Promise.resolve({ done: true, value: undefined });
  }

  #start(): void {
    this.#signal?.throwIfAborted();
    const view = this.#view = this.#presence.open(this.#group);
    view.loops.add(this.#fail);
    this.#leave = this.#visit?.();
    this.#stopListening = this.#signal && onAbort(this.#signal, this.#fail);
    view.ready.then(() => {
      this.#stage = "reset";
      this.#wake();
    }, this.#fail);
  }

  #take(): PresenceChange | undefined {
    if (this.#stage === "reset") {
      const { users, listeners } = this.#view!.tally;
      this.#stage = "changes";
      listeners.add(this.#hear);
      return { reset: true, joined: users, left: [], ...this.#dataOf(users) };
    }
    if (this.#rest || this.#changes.isEmpty) return;
    const { joined, left, changed } = this.#changes.take();
    for (const user of left) this.#given.delete(user);
    const change = { reset: false, joined, left, ...this.#dataOf(changed) };
    if (change.data) {
      this.#rest = this.#presence.clock.after(PRESENCE_DATA_MS, () => {
        this.#rest = undefined;
        this.#wake();
      });
    }
    return change.data || joined.length + left.length > 0 ? change : undefined;
  }

  #dataOf(users: string[]): Pick<PresenceChange, "data"> {
    const data = new Map<string, unknown>();
    for (const user of users) {
      const bytes = this.#view!.tally.dataOf(user)?.bytes, given = this.#given.get(user);
      if (bytes && given ? modules.buffer().Buffer.compare(bytes, given) === 0 : bytes === given) {
        continue;
      }
      if (bytes) this.#given.set(user, bytes);
      else this.#given.delete(user);
      // A decoded byte array is a view, and other loops have the same bytes.
      data.set(user, bytes && decode(bytes.slice()));
    }
    return data.size > 0 ? { data } : {};
  }

  readonly #hear: Listener = (user, change) => {
    if (this.#changes.isEmpty) atEndOfTurn(this.#wake);
    this.#changes.add(user, change);
  };

  readonly #wake = (): void => {
    this.#woken?.resolve();
    this.#woken = undefined;
  };

  readonly #fail = (error: unknown): void => this.#end({ error });

  #end(close: Close): void {
    if (this.#close) return;
    this.#close = close;
    this.#stopListening?.();
    this.#rest?.cancel();
    this.#view?.tally.listeners.delete(this.#hear);
    this.#leave?.();
    if (this.#view?.loops.delete(this.#fail)) this.#presence.left(this.#group);
    this.#wake();
  }
}

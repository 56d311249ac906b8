import { onAbort } from "../../endpoint/abort.ts";
import { checkSignal } from "../../endpoint/api/checks.ts";
import type { PresenceChange } from "../../endpoint/api/user_types.ts";
import { atEndOfTurn } from "../../endpoint/runtime.ts";
import type { Close } from "../../endpoint/channels/inbox.ts";
import type { Presence } from "./presence.ts";
import { NetChanges } from "./tally.ts";
import type { View } from "./view.ts";

/** One loop over a group's presence. However slow it is, it holds one change for each user at most. */
export class PresenceReader implements AsyncIterableIterator<PresenceChange> {
  readonly #group: string;
  readonly #presence: Presence;
  readonly #signal: AbortSignal | undefined;
  readonly #changes = new NetChanges();
  #view: View | undefined;
  #stage: "waiting" | "reset" | "changes" = "waiting";
  #close: Close | undefined;
  #woken: PromiseWithResolvers<void> | undefined;
  #stopListening: (() => void) | undefined;

  constructor(group: string, presence: Presence, signal: AbortSignal | undefined) {
    checkSignal(signal);
    this.#group = group;
    this.#presence = presence;
    this.#signal = signal;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  async next(): Promise<IteratorResult<PresenceChange>> {
    if (!this.#view && !this.#close) this.#start();
    while (!this.#close && this.#stage !== "reset" && this.#changes.isEmpty) {
      await (this.#woken ??= Promise.withResolvers()).promise;
    }
    if (this.#close === "done") return { done: true, value: undefined };
    if (this.#close) throw this.#close.error;
    if (this.#stage === "changes") {
      return { done: false, value: { reset: false, ...this.#changes.take() } };
    }
    const { tally } = this.#view!;
    this.#stage = "changes";
    tally.listeners.add(this.#hear);
    return { done: false, value: { reset: true, joined: tally.users, left: [] } };
  }

  return(): Promise<IteratorResult<PresenceChange>> {
    this.#end("done");
    return Promise.resolve({ done: true, value: undefined });
  }

  #start(): void {
    this.#signal?.throwIfAborted();
    const view = this.#view = this.#presence.open(this.#group);
    view.loops.add(this.#fail);
    this.#stopListening = this.#signal && onAbort(this.#signal, this.#fail);
    view.ready.then(() => {
      this.#stage = "reset";
      this.#wake();
    }, this.#fail);
  }

  readonly #hear = (user: string, isPresent: boolean): void => {
    if (this.#changes.isEmpty) atEndOfTurn(this.#wake);
    this.#changes.add(user, isPresent);
  };

  readonly #wake = (): void => {
    this.#woken?.resolve();
    this.#woken = undefined;
  };

  readonly #fail = (error: unknown): void => this.#end({ error });

  #end(close: Close): void {
    this.#close ??= close;
    this.#stopListening?.();
    this.#view?.tally.listeners.delete(this.#hear);
    if (this.#view?.loops.delete(this.#fail)) this.#presence.left(this.#group);
    this.#wake();
  }
}

/** The channels that a connection listens to. Each is asked for again after an outage or a refusal. */
import { VALKEY_RESUBSCRIBE_MS } from "../../server_limits.ts";
import { isRefusal, type Line } from "./line.ts";

export interface Subscriber {
  onMessage(message: string): void;
  /** Called each time that Valkey grants or refuses it. Messages before that may have been missed. */
  onAnswer(subscribed: boolean): void;
}

export class Subscriptions {
  readonly #subscribers = new Map<string, Subscriber>();
  readonly #retries = new Set<ReturnType<typeof setTimeout>>();
  #line: Line | undefined;

  /** Resolves to Valkey's refusal, if its first answer is one. */
  add(channel: string, subscriber: Subscriber): Promise<unknown> {
    this.#subscribers.set(channel, subscriber);
    return this.#ask(channel, subscriber);
  }

  delete(channel: string): void {
    const subscriber = this.#subscribers.get(channel);
    this.#subscribers.delete(channel);
    // If this is refused, the messages that still come do no harm.
    if (subscriber) this.#line?.unsubscribe(channel, subscriber.onMessage);
  }

  attach(line: Line): void {
    this.#line = line;
    for (const [channel, subscriber] of this.#subscribers) this.#ask(channel, subscriber);
  }

  detach(): void {
    this.#line = undefined;
    this.#retries.forEach(clearTimeout);
    this.#retries.clear();
  }

  async #ask(channel: string, subscriber: Subscriber): Promise<unknown> {
    const line = this.#line;
    const wanted = (): boolean =>
      this.#line === line && this.#subscribers.get(channel) === subscriber;
    if (!line || !wanted()) return;
    try {
      await line.subscribe(channel, subscriber.onMessage);
    } catch (error) {
      if (!isRefusal(error) || !wanted()) return;
      const retry = setTimeout(() => {
        this.#retries.delete(retry);
        this.#ask(channel, subscriber);
      }, VALKEY_RESUBSCRIBE_MS);
      this.#retries.add(retry);
      subscriber.onAnswer(false);
      return error;
    }
    if (wanted()) subscriber.onAnswer(true);
  }
}

/** What a messaging library has to offer for `roles/traffic.ts` to measure it. */
import type { Message, Payload } from "../roles/messages.ts";

/** A promise asks the caller to wait for it. A driver that has no reason to wait returns none. */
export type Wait = Promise<unknown> | void;

/** One end of a two-way stream of messages. */
export interface Endpoint {
  send(message: Message): Wait;
  /** For a driver that batches by hand: sends what `send` has gathered outside `receive`. */
  flush?(): Wait;
  /** Sends, and resolves once the library has stored the message. */
  persist?(message: Message): Promise<unknown>;
  /** Calls the library's remote method, which returns its input. */
  call?(message: Message): Promise<Message>;
}

export type Receive = (message: Message) => Wait;

export interface Setup {
  /** Whether Holdfast reads with `reuse: true`. */
  reuse?: boolean;
  payload: Payload;
  /** The URL to listen on or to dial. With a broker, both sides get the broker's. */
  url: string;
  /** Where a driver keeps its files. */
  folder?: string;
  tls?: { cert: string; key: string; caCerts: string[] };
}

export interface Driver {
  /** Resolves to the URL to dial. `accept` gets the endpoint before `receive` gets a message. */
  listen(setup: Setup, receive: Receive, accept: (endpoint: Endpoint) => void): Promise<string>;
  dial(setup: Setup, receive: Receive): Promise<Endpoint>;
  /** For a library with no back-pressure: how many messages the application lets be under way. */
  window?(payload: Payload): number;
  /** Whether the library goes on reading up to `usualWindow` messages after `send` returns. */
  borrows?: boolean;
}

/** A library that can broadcast also exports this as `room`, for `roles/audience.ts`. */
export interface Room {
  /** Resolves to the URL to dial, and the way to send to every member. */
  listen(url: string): Promise<{ url: string; broadcast(message: Message): Wait }>;
  /** Adds a member with a connection of its own, and resolves once it is in the room. */
  join(url: string, receive: Receive): Promise<void>;
}

/** How many messages a driver that sends arrays puts in each. */
export const ARRAY_LENGTH = 512;

/** At most 4 MiB of messages, which is also the size of a Holdfast window. */
export function usualWindow(payload: Payload): number {
  return payload !== "object" && payload > 4096 ? 64 : 1024;
}

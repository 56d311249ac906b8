/** What a server's `rateLimit` allows one session. After a no, `retry` is called when it may be yes. */
export interface Throttle {
  /** Whether any `retry` is due to be called. */
  readonly isWaiting: boolean;
  /** Whether the session is over with nothing kept here, so that no `retry` will be called. */
  readonly hasEnded: boolean;
  /** How much a loop may take at once, when it may take anything. */
  readonly messages: number;
  readonly bytes: number;
  admitsMessage(retry: () => void): boolean;
  tookMessages(count: number, bytes: number): void;
  /** Counts the call, if it may start. */
  admitsCall(bytes: number, retry: () => void): boolean;
}

export interface GatedCall {
  readonly method: string;
  readonly heldBytes: number;
  readonly streamsOutput: boolean;
}

/** What a server's memory allows one session's methods. After a no, `retry` is called in time. */
export interface CallGate {
  /** What a call takes in memory, besides its encoded size. */
  weigh(request: unknown, items: number): number;
  admits(call: GatedCall, retry: () => void): boolean;
  /** For a method that returned a promise. Returns what to call when that has settled. */
  started(call: GatedCall): (resultBytes?: number) => void;
  stopWaiting(): void;
}

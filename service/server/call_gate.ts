/**
 * Holds back a session's calls, for two costs that cannot be refused once a method has started.
 *
 * One is its result. Each running call is expected to return what its method has lately, and no more
 * start while those results would fill the session. A running call may be waiting for a later one, so
 * that wait has a limit.
 *
 * The other is its input, which a method keeps even after its session has ended. A user's calls wait
 * while too much of that is in memory.
 */
import { CALL_BYTES, MAX_SESSION_BYTES } from "../../limits.ts";
import {
  FORECAST_DECAY,
  MAX_RESULT_WAIT_MS,
  MIN_RESULT_WAIT_MS,
  UNKNOWN_RESULT_BYTES,
} from "../../server_limits.ts";
import type { Clock, Timer } from "../../session/clock.ts";
import type { CallGate, GatedCall } from "../session/throttle.ts";
import type { Abandoned } from "./abandoned.ts";
import { decodedBytes } from "./decoded_bytes.ts";

/** What the gates of one server share. */
export class CallGates {
  readonly clock: Clock;
  readonly abandoned: Abandoned;
  /** The largest and the slowest of each method's latest results. */
  readonly #forecasts = new Map<string, { bytes: number; ms: number }>();

  constructor(abandoned: Abandoned, clock: Clock) {
    this.abandoned = abandoned;
    this.clock = clock;
  }

  open(user: string | undefined): CallGate {
    return new SessionGate(this, user);
  }

  forecast(method: string): { bytes: number; ms: number } {
    return this.#forecasts.get(method) ?? { bytes: UNKNOWN_RESULT_BYTES, ms: 0 };
  }

  learn(method: string, bytes: number, ms: number): void {
    const known = this.#forecasts.get(method);
    if (!known) return void this.#forecasts.set(method, { bytes, ms });
    known.bytes = Math.max(bytes, FORECAST_DECAY * known.bytes);
    known.ms = Math.max(ms, FORECAST_DECAY * known.ms);
  }
}

class SessionGate implements CallGate {
  readonly #gates: CallGates;
  readonly #user: string | undefined;
  /** The results to come from the calls that have started since a wait last ran out. */
  #expected = { bytes: 0 };
  #wait: Timer | undefined;

  constructor(gates: CallGates, user: string | undefined) {
    this.#gates = gates;
    this.#user = user;
  }

  weigh(request: unknown, items: number): number {
    return CALL_BYTES + decodedBytes(request, items);
  }

  admits({ method }: GatedCall, retry: () => void): boolean {
    const gates = this.#gates;
    const isFull = this.#expected.bytes >= MAX_SESSION_BYTES;
    if (!isFull && !gates.abandoned.isOverLimit(this.#user)) {
      this.stopWaiting();
      return true;
    }
    const usualMs = isFull ? Math.min(2 * gates.forecast(method).ms, MAX_RESULT_WAIT_MS) : 0;
    this.#wait ??= gates.clock.after(Math.max(MIN_RESULT_WAIT_MS, Math.ceil(usualMs)), () => {
      this.#wait = undefined;
      this.#expected = { bytes: 0 };
      retry();
    });
    return false;
  }

  started({ method, streamsOutput }: GatedCall): (resultBytes?: number) => void {
    const gates = this.#gates, expected = this.#expected;
    const startedAt = gates.clock.now();
    const bytes = streamsOutput ? 0 : Math.ceil(gates.forecast(method).bytes);
    expected.bytes += bytes;
    return (resultBytes) => {
      expected.bytes -= bytes;
      if (resultBytes) gates.learn(method, resultBytes, gates.clock.now() - startedAt);
    };
  }

  stopWaiting(): void {
    this.#wait?.cancel();
    this.#wait = undefined;
  }
}

/**
 * Holds back a session's calls, for two costs that cannot be refused once a method has started.
 *
 * One is its result. Each running call is expected to return what its method has lately returned to
 * this session, and no more start while those results would fill the session. A running call may be
 * waiting for a later one, so that wait has a limit.
 *
 * The other is its input, which a method keeps even after its session has ended. While too much of
 * that is in memory, a session may start only calls that are small.
 */
import { MAX_CALLS, MAX_SESSION_BYTES } from "../../limits.ts";
import {
  CALL_BYTES,
  FORECAST_DECAY,
  MAX_EXPECTED_RESULT_BYTES,
  MAX_RESULT_WAIT_MS,
  MIN_RESULT_WAIT_MS,
  SMALL_CALLS_BYTES,
  UNKNOWN_RESULT_BYTES,
} from "../../server_limits.ts";
import type { Timer } from "../../session/clock.ts";
import { SmallMap } from "../../session/small_map.ts";
import type { SessionHost } from "../../endpoint/session_host.ts";
import type { CallGate, GatedCall } from "../../endpoint/throttle.ts";
import type { Abandoned } from "./abandoned.ts";
import { decodedBytes } from "./decoded_bytes.ts";

/** The largest and the slowest of a method's latest results. */
const UNKNOWN = { bytes: UNKNOWN_RESULT_BYTES, ms: 0 };

export class MemoryGate implements CallGate {
  readonly #host: SessionHost;
  readonly #abandoned: Abandoned;
  readonly #forecasts = new SmallMap<string, typeof UNKNOWN>();
  #inputBytes = 0;
  /** The results to come from the calls that have started since a wait last ran out. */
  #expected = { bytes: 0 };
  #wait: Timer | undefined;

  constructor(host: SessionHost, abandoned: Abandoned) {
    this.#host = host;
    this.#abandoned = abandoned;
  }

  weigh(request: unknown, items: number): number {
    return CALL_BYTES + decodedBytes(request, items);
  }

  admits({ method, heldBytes }: GatedCall, retry: () => void): boolean {
    const { life: { clock }, session } = this.#host;
    const isFull = this.#expected.bytes >= MAX_SESSION_BYTES;
    const isSmall = this.#inputBytes + heldBytes <= SMALL_CALLS_BYTES;
    if (!isFull && (isSmall || !this.#abandoned.isOverLimit(session.user))) {
      this.stopWaiting();
      return true;
    }
    const usualMs = isFull ? Math.min(2 * this.#forecastOf(method).ms, MAX_RESULT_WAIT_MS) : 0;
    this.#wait ??= clock.after(Math.max(MIN_RESULT_WAIT_MS, Math.ceil(usualMs)), () => {
      this.#wait = undefined;
      this.#expected = { bytes: 0 };
      retry();
    });
    return false;
  }

  started({ method, heldBytes, streamsOutput }: GatedCall): (resultBytes?: number) => void {
    const { clock } = this.#host.life, expected = this.#expected;
    const bytes = streamsOutput ? 0 : Math.ceil(this.#forecastOf(method).bytes);
    // Small results never make a call wait, and reading the clock is slow.
    const startedAt = bytes > MAX_SESSION_BYTES / MAX_CALLS ? clock.now() : undefined;
    expected.bytes += bytes;
    this.#inputBytes += heldBytes;
    return (resultBytes) => {
      expected.bytes -= bytes;
      this.#inputBytes -= heldBytes;
      if (!resultBytes || streamsOutput) return;
      this.#learn(method, resultBytes, startedAt === undefined ? 0 : clock.now() - startedAt);
    };
  }

  stopWaiting(): void {
    this.#wait?.cancel();
    this.#wait = undefined;
  }

  #forecastOf(method: string): typeof UNKNOWN {
    return this.#forecasts.get(method) ?? UNKNOWN;
  }

  #learn(method: string, bytes: number, ms: number): void {
    const forecasts = this.#forecasts;
    let forecast = forecasts.get(method);
    if (!forecast) forecasts.set(method, forecast = { ...UNKNOWN });
    const likely = Math.max(bytes, FORECAST_DECAY * forecast.bytes);
    forecast.bytes = Math.min(likely, MAX_EXPECTED_RESULT_BYTES);
    forecast.ms = Math.max(ms, FORECAST_DECAY * forecast.ms);
  }
}

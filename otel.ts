/**
 * OpenTelemetry metrics for sessions, and a span on each side of every call. Deno exports them when
 * it runs with `OTEL_DENO=true`.
 *
 * @module
 */
import type { Telemetry } from "./endpoint/api/option_types.ts";
import { observeSessions } from "./telemetry/metrics.ts";
import { traceCalls } from "./telemetry/spans.ts";

let shared: Telemetry | undefined;

/**
 * For the `telemetry` option of `connect`, `createClient` and `serve`. It uses the global providers,
 * so an application with an SDK of its own has to register that first.
 */
export function telemetry(): Telemetry {
  // Two sets of instruments would each report their own totals under the same names.
  return shared ??= { watch: observeSessions(), ...traceCalls() };
}

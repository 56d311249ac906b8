/** The defaults of a server's limits on memory, lowered to what its process really has. */
import { IDLE_SESSION_BYTES, SERVER_DEFAULTS } from "../../server_limits.ts";
import { platform } from "../../transport/this_platform.ts";

type Fitted = Record<"maxMemoryBytes" | "maxBufferedBytes" | "maxSessions", number>;

/**
 * Holdfast plans for the heap's limit or half of the memory, whichever is less. Half of that is for
 * what sessions hold, most of which is outside the heap, and half for the sessions themselves.
 */
export function fittedDefaults(
  { heap, total } = platform.memoryLimits?.() ?? { heap: Infinity, total: Infinity },
): Fitted {
  const half = Math.min(heap, total / 2) / 2;
  const fit = (name: keyof Fitted, most: number): number =>
    Math.floor(Math.min(SERVER_DEFAULTS[name], most));
  return {
    maxMemoryBytes: fit("maxMemoryBytes", half),
    maxBufferedBytes: fit("maxBufferedBytes", half / 2),
    maxSessions: fit("maxSessions", half / IDLE_SESSION_BYTES),
  };
}

/**
 * Faults of the library that the simulator steps around. A flag that is `true` turns off one narrow
 * check, or keeps the stories out of one situation. Once its fault is fixed, delete the flag and the code that reads it.
 * `deno task simulate --expose NAME` shows the fault.
 */
export const KNOWN_FAULTS = {
  /**
   * With several URLs and no shared store, a client that never gets its WELCOME opens the same
   * session on the next server, and may later resume on the first. That session then ends as
   * "protocol", or carries on with the wrong server's messages.
   */
  resumesOnAbandonedOpening: true,
};

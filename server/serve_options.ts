import { SESSION_OPTIONS } from "../endpoint/api/option_names.ts";
import type { ServeOptions } from "../endpoint/api/option_types.ts";

export const SERVE_OPTIONS: (keyof ServeOptions)[] = [
  ...SESSION_OPTIONS,
  "onSession",
  "authenticate",
  "userOf",
  "maxSessionsPerUser",
  "onUndelivered",
  "presenceGraceMs",
  "rateLimit",
  "tls",
  "origins",
  "trustedProxies",
  "healthPath",
  "maxSessions",
  "maxHandshakes",
  "maxBufferedBytes",
  "maxMemoryBytes",
  "maxBacklogBytes",
];

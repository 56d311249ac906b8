export * from "npm:@opentelemetry/api@^1.9.0";

/** The instrumentation scope of every metric and span. */
export const SCOPE = "holdfast";

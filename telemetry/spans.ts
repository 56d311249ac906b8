/**
 * A span on each side of a call, joined by trace context that travels in the call's metadata.
 *
 * Backends make a series of each span name and each `rpc.method`, so a callee puts in neither a
 * method that it does not have. The caller learns that from the answer, and renames its span then.
 */
import { messageOf, RemoteError } from "../errors.ts";
import { MAX_NAME_LENGTH } from "../limits.ts";
import type { Telemetry } from "../endpoint/api/option_types.ts";
import type { AnySession } from "../endpoint/api/settings.ts";
import {
  type Attributes,
  context,
  propagation,
  ROOT_CONTEXT,
  SCOPE,
  type Span,
  SpanKind,
  SpanStatusCode,
  type TextMapGetter,
  trace,
} from "./api.ts";

const SYSTEM = "holdfast";
/** OpenTelemetry's stand-in for a value outside the known set. */
const OTHER = "_OTHER";

/** Propagators expect text, and a peer's metadata can hold any value. */
const TEXT_ONLY: TextMapGetter<Record<string, unknown>> = {
  keys: Object.keys,
  get: (metadata, key) => typeof metadata[key] === "string" ? metadata[key] : undefined,
};

export function traceCalls(): Pick<Telemetry, "calling" | "serving"> {
  const tracer = trace.getTracer(SCOPE);
  return {
    calling(session, method, metadata) {
      const { name, attributes } = describe(session, method, true);
      const span = tracer.startSpan(name, { kind: SpanKind.CLIENT, attributes }, context.active());
      propagation.inject(trace.setSpan(context.active(), span), metadata);
      return (error) => {
        // `rpc.method` stays: samplers need it at the start, and Deno would export both its values.
        if (error instanceof RemoteError && error.code === "unknown-method") {
          span.updateName(SYSTEM);
        }
        if (error !== undefined) markFailed(span, error);
        span.end();
      };
    },
    async serving({ session, method, metadata }, run, known) {
      // The active context is that of whatever opened the link, which has no part in this call.
      const parent = propagation.extract(ROOT_CONTEXT, metadata, TEXT_ONLY);
      const { name, attributes } = describe(session, method, known);
      const span = tracer.startSpan(name, { kind: SpanKind.SERVER, attributes }, parent);
      try {
        return await context.with(trace.setSpan(parent, span), run);
      } catch (error) {
        markFailed(span, error);
        throw error;
      } finally {
        span.end();
      }
    },
  };
}

function describe(
  session: AnySession | undefined,
  method: string,
  known: boolean,
): { name: string; attributes: Attributes } {
  const name = method.slice(0, MAX_NAME_LENGTH);
  const attributes = {
    "rpc.method": known ? name : OTHER,
    ...!known && name !== OTHER && { "rpc.method_original": name },
    "rpc.system.name": SYSTEM,
    ...session && { "holdfast.session.id": session.id },
  };
  return { name: known ? name : SYSTEM, attributes };
}

function markFailed(span: Span, error: unknown): void {
  span.setAttribute("error.type", error instanceof Error ? error.name : OTHER);
  span.setStatus({ code: SpanStatusCode.ERROR, message: messageOf(error) });
}

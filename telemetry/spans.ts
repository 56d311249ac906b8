/** A span on each side of a call, joined by trace context that travels in the call's metadata. */
import { messageOf } from "../errors.ts";
import { MAX_NAME_LENGTH } from "../limits.ts";
import type { Telemetry } from "../service/api/option_types.ts";
import type { AnySession } from "../service/api/settings.ts";
import {
  type Context,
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

/** Propagators expect text, and a peer's metadata can hold any value. */
const TEXT_ONLY: TextMapGetter<Record<string, unknown>> = {
  keys: Object.keys,
  get: (metadata, key) => typeof metadata[key] === "string" ? metadata[key] : undefined,
};

export function traceCalls(): Pick<Telemetry, "calling" | "serving"> {
  const tracer = trace.getTracer(SCOPE);

  function start(kind: SpanKind, session: AnySession, method: string, parent: Context): Span {
    const name = method.slice(0, MAX_NAME_LENGTH);
    const attributes = {
      "rpc.system": "holdfast",
      "rpc.method": name,
      "holdfast.session.id": session.id,
    };
    return tracer.startSpan(name, { kind, attributes }, parent);
  }

  return {
    calling(session, method, metadata) {
      const span = start(SpanKind.CLIENT, session, method, context.active());
      propagation.inject(trace.setSpan(context.active(), span), metadata);
      return (error) => {
        if (error !== undefined) markFailed(span, error);
        span.end();
      };
    },
    async serving({ session, method, metadata }, run) {
      // The active context is that of whatever opened the link, which has no part in this call.
      const parent = propagation.extract(ROOT_CONTEXT, metadata, TEXT_ONLY);
      const span = start(SpanKind.SERVER, session, method, parent);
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

function markFailed(span: Span, error: unknown): void {
  span.setAttribute("error.type", error instanceof Error ? error.name : "_OTHER");
  span.setStatus({ code: SpanStatusCode.ERROR, message: messageOf(error) });
}

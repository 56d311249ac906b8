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

const SYSTEM = "holdfast";
/** OpenTelemetry's stand-in for a value outside the known set. */
const OTHER = "_OTHER";

/** What a span says of its method. */
interface Label {
  name: string;
  attributes: Attributes;
}

/** Propagators expect text, and a peer's metadata can hold any value. */
const TEXT_ONLY: TextMapGetter<Record<string, unknown>> = {
  keys: Object.keys,
  get: (metadata, key) => typeof metadata[key] === "string" ? metadata[key] : undefined,
};

export function traceCalls(): Pick<Telemetry, "calling" | "serving"> {
  const tracer = trace.getTracer(SCOPE);

  function start(
    kind: SpanKind,
    session: AnySession | undefined,
    label: Label,
    parent: Context,
  ): Span {
    const attributes = {
      ...label.attributes,
      "rpc.system.name": SYSTEM,
      ...session && { "holdfast.session.id": session.id },
    };
    return tracer.startSpan(label.name, { kind, attributes }, parent);
  }

  return {
    calling(session, method, metadata) {
      const span = start(SpanKind.CLIENT, session, labelOf(method, true), context.active());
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
      const span = start(SpanKind.SERVER, session, labelOf(method, known), parent);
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

function labelOf(method: string, known: boolean): Label {
  const name = method.slice(0, MAX_NAME_LENGTH);
  if (known) return { name, attributes: { "rpc.method": name } };
  const original = name === OTHER ? {} : { "rpc.method_original": name };
  return { name: SYSTEM, attributes: { "rpc.method": OTHER, ...original } };
}

function markFailed(span: Span, error: unknown): void {
  span.setAttribute("error.type", error instanceof Error ? error.name : OTHER);
  span.setStatus({ code: SpanStatusCode.ERROR, message: messageOf(error) });
}

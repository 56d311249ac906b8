/** With an application's own SDK, which is the only way on Node and Bun. */
import assert from "node:assert/strict";
import { AsyncLocalStorageContextManager } from "npm:@opentelemetry/context-async-hooks@^2.2.0";
import { W3CTraceContextPropagator } from "npm:@opentelemetry/core@^2.2.0";
import { MeterProvider, MetricReader } from "npm:@opentelemetry/sdk-metrics@^2.2.0";
import * as sdk from "npm:@opentelemetry/sdk-trace-base@^2.2.0";
import { telemetry } from "../../otel.ts";
import { context, metrics, propagation, SpanKind, trace } from "../../telemetry/api.ts";
import { pair, test } from "../support/pair.ts";

class ReaderOnDemand extends MetricReader {
  async onShutdown() {}
  async onForceFlush() {}
}

const [exporter, reader] = [new sdk.InMemorySpanExporter(), new ReaderOnDemand()];
/** The name and method of each server span as it starts, which is what a sampler goes by. */
const sampled = [];
let tracing;

/** Global providers can be set only once, so the tests share them. */
function startRecording() {
  exporter.reset();
  sampled.length = 0;
  if (tracing) return;
  const sampler = {
    shouldSample(_context, _traceId, name, kind, attributes) {
      if (kind === SpanKind.SERVER) sampled.push(`${name} ${attributes["rpc.method"]}`);
      return { decision: sdk.SamplingDecision.RECORD_AND_SAMPLED };
    },
  };
  tracing = new sdk.BasicTracerProvider({
    sampler,
    spanProcessors: [new sdk.SimpleSpanProcessor(exporter)],
  });
  trace.setGlobalTracerProvider(tracing);
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  propagation.setGlobalPropagator(new W3CTraceContextPropagator());
}

async function finishedSpans() {
  await tracing.forceFlush();
  return exporter.getFinishedSpans();
}

const labels = (spans) =>
  spans.map((
    { name, attributes },
  ) => [name, attributes["rpc.method"], attributes["rpc.method_original"]]);

test("an SDK gets the spans of a call in one trace, and the counters", async () => {
  startRecording();
  const methods = { work: () => trace.getTracer("app").startSpan("query").end() };
  await using t = await pair({ both: { telemetry: telemetry() }, server: { methods } });
  await t.client.call("work");
  const [query, served, called] = await finishedSpans();
  assert.deepEqual(
    [query, served].map(({ parentSpanContext }) => parentSpanContext.spanId),
    [served, called].map((span) => span.spanContext().spanId),
  );
  const [scope] = (await reader.collect()).resourceMetrics.scopeMetrics;
  const sent = scope.metrics.find(({ descriptor }) => descriptor.name === "holdfast.messages.sent");
  assert.deepEqual(sent.dataPoints.map(({ value }) => value), [1, 1]);
});

test("a span has the attributes of the conventions", async () => {
  startRecording();
  await using t = await pair({
    both: { telemetry: telemetry() },
    server: { methods: { work() {} } },
  });
  await t.client.call("work");
  const expected = ["work", {
    "rpc.system.name": "holdfast",
    "rpc.method": "work",
    "holdfast.session.id": t.client.id,
  }];
  const spans = await finishedSpans();
  assert.deepEqual(spans.map(({ name, attributes }) => [name, attributes]), [expected, expected]);
});

test("made-up methods share one span name, and reach no metric", async () => {
  startRecording();
  await using t = await pair({
    both: { telemetry: telemetry() },
    server: { methods: { work() {} } },
  });
  const unknown = { code: "unknown-method" };
  await assert.rejects(t.client.call("made-up"), unknown);
  await assert.rejects(t.client.call("toString"), unknown);
  await assert.rejects(t.client.call("x".repeat(1000)), unknown);
  await assert.rejects(t.client.call("_OTHER"), unknown);
  await assert.rejects(t.client.stream("made-up stream").next(), unknown);
  // The client has no methods at all.
  await assert.rejects(t.peer.call("work"), unknown);

  const originals = ["made-up", "toString", "x".repeat(256), undefined, "made-up stream", "work"];
  const spans = await finishedSpans();
  const ofKind = (kind) => labels(spans.filter((span) => span.kind === kind));
  assert.deepEqual(ofKind(SpanKind.SERVER), originals.map((name) => ["holdfast", "_OTHER", name]));
  assert.deepEqual(
    ofKind(SpanKind.CLIENT),
    originals.map((name) => ["holdfast", name ?? "_OTHER", undefined]),
  );
  assert.deepEqual(sampled, originals.map(() => "holdfast _OTHER"));
  const [scope] = (await reader.collect()).resourceMetrics.scopeMetrics;
  const points = scope.metrics.flatMap(({ dataPoints }) => dataPoints);
  assert.deepEqual(
    new Set(points.flatMap(({ attributes }) => Object.keys(attributes))),
    new Set(["holdfast.side", "holdfast.state"]),
  );
});

test("a real method keeps its name when its call fails", async () => {
  startRecording();
  const methods = { work() {}, relay: (_, { session }) => session.call("missing") };
  await using t = await pair({ both: { telemetry: telemetry() }, server: { methods } });
  await assert.rejects(t.client.stream("work").next(), { code: "wrong-call-shape" });
  const kept = ["work", "work", undefined];
  assert.deepEqual(labels(await finishedSpans()), [kept, kept]);

  // Only the callee can tell that this error is about another method.
  await assert.rejects(t.client.call("relay"), { code: "unknown-method" });
  assert.deepEqual(labels((await finishedSpans()).slice(-2)), [
    ["relay", "relay", undefined],
    ["holdfast", "relay", undefined],
  ]);
});

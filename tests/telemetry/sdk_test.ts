/** With an application's own SDK, which is the only way on Node and Bun. */
import assert from "node:assert/strict";
import { AsyncLocalStorageContextManager } from "npm:@opentelemetry/context-async-hooks@^2.2.0";
import { W3CTraceContextPropagator } from "npm:@opentelemetry/core@^2.2.0";
import { MeterProvider, MetricReader } from "npm:@opentelemetry/sdk-metrics@^2.2.0";
import * as sdk from "npm:@opentelemetry/sdk-trace-base@^2.2.0";
import { telemetry } from "../../otel.ts";
import { context, metrics, propagation, trace } from "../../telemetry/api.ts";
import { pair, test } from "../support/pair.ts";

class ReaderOnDemand extends MetricReader {
  async onShutdown() {}
  async onForceFlush() {}
}

test("an SDK gets the spans of a call in one trace, and the counters", async () => {
  const [exporter, reader] = [new sdk.InMemorySpanExporter(), new ReaderOnDemand()];
  const tracing = new sdk.BasicTracerProvider({
    spanProcessors: [new sdk.SimpleSpanProcessor(exporter)],
  });
  trace.setGlobalTracerProvider(tracing);
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  propagation.setGlobalPropagator(new W3CTraceContextPropagator());

  const methods = { work: () => trace.getTracer("app").startSpan("query").end() };
  await using t = await pair({ both: { telemetry: telemetry() }, server: { methods } });
  await t.client.call("work");
  await tracing.forceFlush();
  const [query, served, called] = exporter.getFinishedSpans();
  assert.deepEqual(
    [query, served].map(({ parentSpanContext }) => parentSpanContext.spanId),
    [served, called].map((span) => span.spanContext().spanId),
  );
  const [scope] = (await reader.collect()).resourceMetrics.scopeMetrics;
  const sent = scope.metrics.find(({ descriptor }) => descriptor.name === "holdfast.messages.sent");
  assert.deepEqual(sent.dataPoints.map(({ value }) => value), [1, 1]);
});

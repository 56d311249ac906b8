import assert from "node:assert/strict";
import { test, until } from "../support/pair.ts";
import { program } from "../support/programs.ts";

/** An OTLP receiver. `metrics` has the latest value of each name and set of attributes. */
function receiver() {
  const spans = [];
  const metrics = {};
  const server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, async (request) => {
    const { resourceSpans = [], resourceMetrics = [] } = await request.json().catch(() => ({}));
    spans.push(...resourceSpans.flatMap((r) => r.scopeSpans).flatMap((scope) => scope.spans));
    for (const metric of resourceMetrics.flatMap((r) => r.scopeMetrics).flatMap((s) => s.metrics)) {
      for (
        const { attributes, asDouble, asInt } of (metric.sum ?? metric.gauge)?.dataPoints ?? []
      ) {
        const labels = attributes.toSorted((a, b) => a.key.localeCompare(b.key));
        const key = [metric.name, ...labels.map(({ value }) => value.stringValue)].join(" ");
        metrics[key] = Number(asDouble ?? asInt);
      }
    }
    return Response.json({});
  });
  const env = {
    OTEL_DENO: "true",
    OTEL_EXPORTER_OTLP_ENDPOINT: `http://127.0.0.1:${server.addr.port}`,
    OTEL_EXPORTER_OTLP_PROTOCOL: "http/json",
    OTEL_METRIC_EXPORT_INTERVAL: "50",
    OTEL_BSP_SCHEDULE_DELAY: "50",
  };
  return { spans, metrics, env, [Symbol.asyncDispose]: () => server.shutdown() };
}

test("each call has a span on both sides, in the caller's trace", async () => {
  await using otlp = receiver();
  await using app = program("tests/fixtures/observed.ts", [], { env: otlp.env, input: null });
  await app.sees(/answered/);
  await until(() => otlp.spans.some(({ name }) => name === "plain"));
  const tree = (parent) =>
    otlp.spans.filter(({ parentSpanId }) => parentSpanId === parent.spanId).map((span) => {
      assert.equal(span.traceId, parent.traceId);
      const kind = { 2: "server ", 3: "client " }[span.kind] ?? "";
      const error = span.status?.code === 2 ? `: ${span.status.message}` : "";
      return [kind + span.name + error, ...tree(span)].join(" > ");
    });
  assert.deepEqual(tree(otlp.spans.find(({ name }) => name === "checkout")), [
    "client work > server work > query",
    "client fail: out of stock > server fail: out of stock",
    "client count > server count > between items",
  ]);
  assert.ok(!otlp.spans.find(({ name }) => name === "plain").parentSpanId);
});

test("both spans of an unknown method are named holdfast, and repeat no attribute", async () => {
  await using otlp = receiver();
  await using app = program("tests/fixtures/observed.ts", [], { env: otlp.env, input: null });
  await app.sees(/answered/);
  await until(() => otlp.spans.some(({ name }) => name === "plain"));
  const methods = otlp.spans.filter(({ name }) => name === "holdfast").map(({ attributes }) =>
    attributes.filter(({ key }) => key.startsWith("rpc.method"))
      .map(({ key, value }) => `${key}=${value.stringValue}`).sort()
  );
  assert.deepEqual(methods, [["rpc.method=_OTHER", "rpc.method_original=made-up"], [
    "rpc.method=made-up",
  ]]);
});

test(
  "metrics follow the sessions' counters, and keep those of sessions that have ended",
  async () => {
    await using otlp = receiver();
    await using app = program("tests/fixtures/observed.ts", [], { env: otlp.env, input: null });
    const stats = JSON.parse((await app.sees(/\{.*\}/))[0]);
    const metric = (name) => otlp.metrics[`holdfast.${name}`];
    const totals = () =>
      [
        "messages.sent",
        "messages.received",
        "bytes.sent",
        "bytes.received",
        "reconnects",
        "retransmissions",
      ]
        .map((name) => metric(`${name} client`));
    const { sentMessages, receivedMessages, sentBytes, receivedBytes, retransmitted } = stats;
    const expected = [
      sentMessages,
      receivedMessages,
      sentBytes,
      receivedBytes,
      stats.reconnects,
      retransmitted,
    ];
    assert.ok(expected.every((count) => count > 0), `${expected}`);
    await until(() => metric("messages.received client") === receivedMessages);
    await until(() => metric("sessions server connected") === 1 && metric("round_trip client") > 0);
    assert.deepEqual(totals(), expected);
    assert.ok(metric("bytes.buffered client") > 5000 && metric("bytes.buffered server") > 5000);
    assert.ok(metric("round_trip client") < 1);

    await app.endInput();
    await until(() => metric("sessions client connected") === 0);
    assert.deepEqual([totals(), metric("bytes.buffered client")], [expected, 0]);
  },
);

test("with no exporter, a program with telemetry works as usual", async () => {
  await using app = program("tests/fixtures/observed.ts", [], { env: { OTEL_DENO: "false" } });
  await app.sees(/^answered\n/);
});

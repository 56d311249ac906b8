import assert from "node:assert/strict";
import { race } from "../../bench/harness/race.ts";
import { parseSettings } from "../../bench/harness/settings.ts";
import { RAW, roundTrips, throughput } from "../../bench/harness/workloads.ts";

const SHORT = parseSettings(["--short"], 0);

/** The raw driver, with `fault` in place of the send of its 100th message. */
function faulty(fault) {
  const source = `
    import { driver as raw } from ${JSON.stringify(RAW.driver)};
    export const driver = {
      listen: raw.listen,
      async dial(setup, receive) {
        const endpoint = await raw.dial(setup, receive);
        let count = 0;
        const send = (message) => endpoint.send(message);
        return {
          send: (message) => ++count === 100 ? (${fault})(send, message) : send(message),
          flush: () => endpoint.flush(),
        };
      },
    };`;
  return { name: "Faulty", driver: new URL(`data:text/javascript,${encodeURIComponent(source)}`) };
}

Deno.test("entrants warm up, then take turns in alternating order", async () => {
  const order = [];
  const entrant = (name) => ({
    name,
    start: () => (ms) => ({ turn: order.push(`${name}${ms}`) }),
  });
  const settings = { ...SHORT, runs: 2, warmUpMs: 1, runMs: 5 };
  const samples = await race("turns", [entrant("a"), entrant("b")], settings);
  assert.deepEqual(order, ["a1", "b1", "a5", "b5", "b5", "a5"]);
  assert.deepEqual(samples, [[{ turn: 3 }, { turn: 6 }], [{ turn: 4 }, { turn: 5 }]]);
});

Deno.test("a sound driver is measured across two processes", async () => {
  const entrants = [throughput(RAW, 4096), roundTrips(RAW, "object", 1)];
  const [[oneWay], [echoed]] = await race("sound", entrants, SHORT);
  assert.ok(oneWay.perSecond > 0);
  assert.equal(oneWay.megabytesPerSecond, oneWay.perSecond * 4096 / 1e6);
  assert.ok(echoed.p50 > 0 && echoed.p50 <= echoed.p99);
});

for (
  const [what, payload, fault, complaint] of [
    ["loses", "object", "() => {}", /expected message 99, but got {"id":100/],
    ["repeats", 64, "(send, m) => (send(m), send(m))", /expected message 100 .* got message 99/],
    ["shortens", 64, "(send, m) => send(m.subarray(0, 63))", /got message 99 of 63 bytes/],
  ]
) {
  Deno.test(`a driver that ${what} a message fails the benchmark`, async () => {
    const settings = { ...SHORT, warmUpMs: 200 };
    await assert.rejects(race(what, [throughput(faulty(fault), payload)], settings), complaint);
  });
}

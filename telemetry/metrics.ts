/** Reads the counters that sessions keep anyway, when an exporter asks. Messages pay nothing. */
import type { Telemetry } from "../endpoint/api/option_types.ts";
import type { Side } from "../endpoint/api/protocol_types.ts";
import type { AnySession } from "../endpoint/api/settings.ts";
import { metrics, SCOPE } from "./api.ts";

const COUNTERS = [
  ["sentMessages", "holdfast.messages.sent", "{message}", "Messages accepted for sending"],
  ["receivedMessages", "holdfast.messages.received", "{message}", "Messages handed over"],
  ["sentBytes", "holdfast.bytes.sent", "By", "The encoded size of the messages sent"],
  ["receivedBytes", "holdfast.bytes.received", "By", "The encoded size of the messages received"],
  ["reconnects", "holdfast.reconnects", "{link}", "Links after a session's first"],
  ["retransmitted", "holdfast.retransmissions", "{frame}", "Frames sent again after a link broke"],
] as const;

/** The sessions of one side. */
interface Tally {
  open: Set<AnySession>;
  /** For each of `COUNTERS`, what the sessions that have ended had reached. */
  ended: number[];
}

export function observeSessions(): Telemetry["watch"] {
  const meter = metrics.getMeter(SCOPE);
  const counters = COUNTERS.map(([, name, unit, description]) =>
    meter.createObservableCounter(name, { unit, description })
  );
  const sessions = meter.createObservableUpDownCounter("holdfast.sessions", {
    unit: "{session}",
    description: "Sessions that have not ended",
  });
  const buffered = meter.createObservableUpDownCounter("holdfast.bytes.buffered", {
    unit: "By",
    description: "What sessions hold of messages that are unacknowledged or unread",
  });
  const roundTrip = meter.createObservableGauge("holdfast.round_trip", {
    unit: "s",
    description: "The mean of the connected sessions' latest round trips",
  });

  const tallies = new Map<Side, Tally>();
  meter.addBatchObservableCallback((result) => {
    for (const [side, { open, ended }] of tallies) {
      const attributes = { "holdfast.side": side };
      const all = Array.from(open, ({ state, stats }) => ({ state, ...stats }));
      COUNTERS.forEach(([stat], at) => {
        result.observe(counters[at], ended[at] + sum(all, stat), attributes);
      });
      result.observe(buffered, sum(all, "bufferedBytes"), attributes);
      for (const state of ["connecting", "connected", "reconnecting"]) {
        const { length } = all.filter((session) => session.state === state);
        result.observe(sessions, length, { ...attributes, "holdfast.state": state });
      }
      const timed = all.filter(({ state, roundTripMs }) =>
        state === "connected" && roundTripMs > 0
      );
      if (timed.length === 0) continue;
      result.observe(roundTrip, sum(timed, "roundTripMs") / timed.length / 1000, attributes);
    }
  }, [...counters, sessions, buffered, roundTrip]);

  return (session) => {
    const side = session.server ? "server" : "client";
    const tally = tallies.get(side) ?? { open: new Set(), ended: COUNTERS.map(() => 0) };
    tallies.set(side, tally);
    tally.open.add(session);
    session.addEventListener("statechange", () => {
      if (session.state !== "closed" || !tally.open.delete(session)) return;
      const { stats } = session;
      COUNTERS.forEach(([stat], at) => tally.ended[at] += stats[stat]);
    });
  };
}

function sum<Key extends string>(items: Record<Key, number>[], key: Key): number {
  return items.reduce((total, item) => total + item[key], 0);
}

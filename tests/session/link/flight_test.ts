import assert from "node:assert/strict";
import { MAX_FLIGHT_BYTES, MIN_FLIGHT_BYTES } from "../../../limits.ts";
import { Flight } from "../../../session/link/flight.ts";

/** A link that one lane has filled twice, 100 ms apart. The peer has read the first lot. */
function filledLink() {
  const flight = new Flight();
  flight.carry(0);
  flight.wrote(MIN_FLIGHT_BYTES, 0);
  flight.pinged(0);
  flight.roomPastCap(0, true);
  flight.receipt(MIN_FLIGHT_BYTES, 100);
  flight.pong(100);
  flight.wrote(flight.room, 100);
  assert.equal(flight.roomPastCap(100, true), 0);
  return flight;
}

Deno.test("a sender that keeps receipts unread goes on, no slower than the peer has read", () => {
  assert.ok(filledLink().roomPastCap(200, true) >= MIN_FLIGHT_BYTES);
});

Deno.test("time that a sender spends waiting for a slow link earns it no room", () => {
  const flight = filledLink();
  assert.equal(flight.roomPastCap(200, false), 0);
  assert.equal(flight.roomPastCap(5_000, true), 0);
});

Deno.test("a link that lanes share is never filled past its cap", () => {
  const flight = filledLink();
  flight.carry(1);
  flight.wrote(1, 100);
  assert.equal(flight.roomPastCap(200, true), 0);
});

Deno.test("however long a sender keeps receipts unread, the link holds no more than its limit", () => {
  assert.ok(filledLink().roomPastCap(1e9, true) < MAX_FLIGHT_BYTES);
});

Deno.test("a link holds one frame until it has shown that it carries more in two seconds", () => {
  const roomAfter = (ms) => {
    const flight = new Flight(true);
    const first = flight.room;
    flight.wrote(first, 0);
    flight.roomPastCap(0, false);
    flight.receipt(first, ms);
    return [first, flight.room];
  };
  const [first, whenSlow] = roomAfter(2600);
  assert.ok(first < 70_000);
  assert.deepEqual([whenSlow, roomAfter(10)[1]], [first, MIN_FLIGHT_BYTES]);
});

Deno.test("a peer that has not promised fast receipts is never held to less than the least cap", () => {
  const flight = new Flight();
  assert.equal(flight.room, MIN_FLIGHT_BYTES);
  flight.wrote(MIN_FLIGHT_BYTES, 0);
  flight.roomPastCap(0, false);
  flight.receipt(MIN_FLIGHT_BYTES, 60_000);
  assert.equal(flight.room, MIN_FLIGHT_BYTES);
});

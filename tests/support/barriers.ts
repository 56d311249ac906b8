/**
 * How a test shows that something has not happened. It waits for an event that could only come after
 * that thing, and then looks at once. A sleep proves nothing: a slow machine may do no work in it.
 */
import assert from "node:assert/strict";
import { FrameType } from "../../codec/frame.ts";
import { DEFAULTS, MAX_ACK_DELAY_MS } from "../../limits.ts";
import { endOfTurn } from "./steady_clock.ts";
import { frame } from "./wire.ts";

/** A `PONG` up to its count of bytes. */
const PONG = frame(FrameType.PONG, [0]).subarray(0, 5);

/** Whether a promise has settled by the end of this turn of the event loop. */
export async function hasSettled(promise) {
  let settled = false;
  promise.then(() => settled = true, () => settled = true);
  await endOfTurn();
  return settled;
}

/** Has a message read and acknowledged each way, behind whatever each side has written. */
export async function roundTrip({ client, peer }, channel = "barrier") {
  for (const [from, to] of [[client, peer], [peer, client]]) {
    from.channel(channel).send("barrier");
    for await (const _ of to.channel(channel)) break;
    await from.channel(channel).flush();
  }
}

/** A `roundTrip` that also comes behind the acknowledgements that a timer holds back. */
export async function catchUp({ client, peer, clock }, channel) {
  await roundTrip({ client, peer }, channel);
  await clock.pass(MAX_ACK_DELAY_MS);
  await roundTrip({ client, peer }, channel);
}

/**
 * Moves the clock on by `count` heartbeats, and waits at each for the answers to its pings. It sends
 * no message, so it suits a session that is closing or must stay idle. After two, each side has read
 * the other's reaction to all that it wrote before. It fails if the link ends.
 */
export async function heartbeats(
  { proxy, clock },
  count,
  { heartbeatMs = DEFAULTS.heartbeatMs, answeredBy = ["client", "server"] } = {},
) {
  const { accepted } = proxy;
  const ended = proxy.until(() => proxy.links === 0 || proxy.accepted > accepted);
  for (let beat = 0; beat < count; beat++) {
    // A side skips its ping while the last answer is unread, which costs a heartbeat of real time.
    await clock.sleep(10);
    const answers = Promise.all(answeredBy.map((side) => proxy.sees(side, PONG)));
    // A heartbeat may be put off a little, to share a wake-up with others.
    clock.advance(1.25 * heartbeatMs);
    assert.ok(await Promise.race([answers, ended]), `the link ended at heartbeat ${beat + 1}`);
  }
}

import assert from "node:assert/strict";
import { encode } from "../../../codec/encode.ts";
import { FrameType } from "../../../codec/frame.ts";
import { FRAME_COST, MAX_CALLS, MAX_CHANNELS } from "../../../limits.ts";
import { Budget } from "../../../session/lanes/budget.ts";
import { Lifecycle } from "../../../session/lifecycle.ts";
import { dataFrame, frame, TERMS } from "../../support/wire.ts";

const OWNER = { changed() {}, deadlineMoved() {}, opened() {} };
const MANY_LANES = 5 * (MAX_CHANNELS + MAX_CALLS);

function attach() {
  const life = new Lifecycle(OWNER, new Budget(TERMS), { now: () => 0 });
  const { lanes } = life;
  lanes.start();
  life.attach({ wake() {} }, TERMS);
  const link = life.attachment;
  const receive = (bytes) => link.receive({ bytes, start: 0, end: bytes.length });
  return { lanes, link, receive };
}

function endOf(lane) {
  return dataFrame({ type: FrameType.END, lane, offset: 0, first: 0, count: 0 }, new Uint8Array());
}

/** Opens and ends one stream after another. Each leaves an acknowledgement for the link to take. */
function churnStreams(afterEach) {
  const { lanes, link, receive } = attach();
  for (let lane = 2; lane < MANY_LANES; lane++) {
    receive(frame(FrameType.OPEN, [lane], encode(lane)));
    receive(endOf(lane));
    afterEach(link.scheduler);
  }
  return lanes;
}

Deno.test("a peer that opens lanes and reads nothing cannot pile up acknowledgements", () => {
  assert.throws(() => churnStreams(() => {}), /ProtocolError: the peer opens lanes/);
});

Deno.test("a peer that reads its acknowledgements may go through any number of lanes", () => {
  const lanes = churnStreams((scheduler) => scheduler.pull(0, false).slab.release());
  assert.equal(lanes.receivers.size, 1);
});

Deno.test("a peer may not end the calls lane, which the session needs for all of its life", () => {
  assert.throws(() => attach().receive(endOf(1)), /ProtocolError: .* ends the calls lane/);
});

const message = (offset, first) => dataFrame({ lane: 0, offset, first, count: 1 }, encode("hello"));
const AFTER_ONE = FRAME_COST + 6;

Deno.test("a frame in the wrong place is refused with the field that is wrong", () => {
  const faults = [
    [message(AFTER_ONE, 7), /has 7 as its "first", not 1/],
    [message(AFTER_ONE - 1, 1), /starts at offset 261, not 262/],
    [message(AFTER_ONE + 1, 1), /starts at offset 263, not 262/],
  ];
  for (const [bytes, fault] of faults) {
    const { receive } = attach();
    receive(message(0, 0));
    receive(message(0, 0));
    assert.throws(() => receive(bytes), fault);
  }
});

Deno.test("an acknowledgement must fall between frames", () => {
  const { lanes, link, receive } = attach();
  receive(frame(FrameType.ACK, [0, 0, 0, 0]));
  receive(frame(FrameType.ACK, [1, 0, 0, 0]));
  receive(frame(FrameType.SYNC, [1]));
  lanes.main.sender.append("hello");
  link.scheduler.pull(0, false);
  assert.throws(
    () => receive(frame(FrameType.ACK, [0, 3, 0, 0])),
    /ProtocolError: .* inside a frame/,
  );
});

Deno.test("a SYNC must cover the two lanes that every session has", () => {
  assert.throws(() => attach().receive(frame(FrameType.SYNC, [0])), /ProtocolError: .*SYNC/);
});

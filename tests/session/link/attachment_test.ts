import assert from "node:assert/strict";
import { encode } from "../../../codec/encode.ts";
import { FrameType } from "../../../codec/frame.ts";
import { MAX_CALLS, MAX_CHANNELS } from "../../../limits.ts";
import { Budget } from "../../../session/lanes/budget.ts";
import { Lifecycle } from "../../../session/lifecycle.ts";
import { dataFrame, frame, TERMS } from "../../support/wire.ts";

const STOPPED_CLOCK = { now: () => 0, after: () => ({ cancel() {} }) };
const MANY_LANES = 5 * (MAX_CHANNELS + MAX_CALLS);

function attach() {
  const life = new Lifecycle({ changed() {} }, new Budget(TERMS), STOPPED_CLOCK);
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
  const lanes = churnStreams((scheduler) => {
    scheduler.pull(false);
    scheduler.written();
  });
  assert.equal(lanes.receivers.size, 2);
});

Deno.test("a peer may not end the calls lane, which the session needs for all of its life", () => {
  assert.throws(() => attach().receive(endOf(1)), /ProtocolError: .* ends the calls lane/);
});

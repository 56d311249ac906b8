/** A peer with a store may say only after a resume that it has more of the last link's frames. */
import assert from "node:assert/strict";
import { Budget } from "../../../session/lanes/budget.ts";
import { costOf } from "../../../session/lanes/lane.ts";
import { Sender } from "../../../session/lanes/sender.ts";

const TERMS = { heartbeatMs: 1, resumeTimeoutMs: 1, windowBytes: 1_000, maxMessageBytes: 2 ** 24 };

function senderOf(sizes) {
  const sender = new Sender(0, "", { budget: new Budget(TERMS), sendable() {}, wanting() {} });
  for (const size of sizes) sender.append(new Uint8Array(size));
  return sender;
}

/** Transmits all that the window allows, and returns the offset after each frame. */
function transmit(sender) {
  const ends = [];
  for (let frame; (frame = sender.peek());) {
    sender.advance(frame);
    ends.push(frame.offset + costOf(frame));
  }
  return ends;
}

Deno.test("frames that the peer tells of late count toward its window", () => {
  const sender = senderOf([200, 200, 200, 200]);
  const [first, second] = transmit(sender);
  sender.rewind();
  sender.acknowledge({ received: second, acknowledged: 2, credit: 0 });
  assert.equal(transmit(sender).length, 0);
  sender.acknowledge({ received: second, acknowledged: 2, credit: first });
  assert.equal(transmit(sender).length, 1);
});

Deno.test("a split message goes on from the part that the peer tells of late", () => {
  const sender = senderOf([2 ** 20]);
  const ends = transmit(sender);
  sender.rewind();
  sender.acknowledge({ received: ends[1], acknowledged: 0, credit: 0 });
  assert.deepEqual(transmit(sender), ends.slice(2));
});

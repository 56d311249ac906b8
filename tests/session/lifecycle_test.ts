import assert from "node:assert/strict";
import fc from "npm:fast-check@^4.3.0";
import { Budget } from "../../session/lanes/budget.ts";
import { Lifecycle } from "../../session/lifecycle.ts";
import { TERMS } from "../support/wire.ts";

const INPUTS = {
  attach(life) {
    life.dropLink();
    if (!life.attachment) life.attach({ wake() {}, drop() {}, linger() {}, finish() {} }, TERMS);
  },
  detach: (life) => life.attachment && life.awaitLink(),
  tick: (life) => life.deadline < Infinity && life.tick(life.deadline),
  close: (life) => life.close(),
  peerCloses: (life) => life.peerClosed(),
  abort: (life) => life.end({ reason: "aborted", message: "" }),
  suspend: (life) => life.end({ reason: "suspended", message: "" }),
};

function start(isServer, onChange) {
  const owner = {
    isServer,
    settings: { closeTimeoutMs: 1000 },
    changed: onChange,
    lastMessagesMoved() {},
    deadlineMoved: () => owner.deadline = life.deadline,
  };
  const life = new Lifecycle(owner, new Budget(TERMS), { now: () => 0 });
  life.lanes.start();
  return { life, owner };
}

Deno.test("a transition that a listener causes is announced after the one that it heard", () => {
  const heard = [];
  const { life } = start(true, (transition) => {
    if (transition === "linked") life.close();
    heard.push(transition);
  });
  INPUTS.attach(life);
  assert.deepEqual(heard, ["linked", "closing", "done", "ended"]);
  assert.equal(life.outcome.reason, "closed");
});

Deno.test("whatever happens, even inside a listener, a session ends once and leaves no timer", () => {
  const inputs = fc.array(fc.constantFrom(...Object.keys(INPUTS)));
  const property = fc.property(fc.boolean(), inputs, inputs, (isServer, outer, inner) => {
    const heard = [];
    const fromListener = [...inner];
    let listening = false;
    const { life, owner } = start(isServer, (transition) => {
      assert.ok(!listening, "a listener was entered twice");
      listening = true;
      heard.push(transition);
      INPUTS[fromListener.shift()]?.(life);
      listening = false;
    });
    for (const input of [...outer, "abort"]) {
      INPUTS[input](life);
      assert.equal(life.state === "connected", life.attachment !== undefined);
      assert.equal(life.state === "closed", life.outcome !== undefined);
    }
    assert.equal(heard.indexOf("ended"), heard.length - 1);
    assert.equal(owner.deadline, Infinity);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

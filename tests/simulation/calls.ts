/** Calls of every shape, some of them cancelled, and the check of what became of each. */
import assert from "node:assert/strict";
import { CANCEL_GRACE_MS } from "../../limits.ts";
import { CallLostError, RemoteError, SessionClosedError } from "../../mod.ts";

export class CallBook {
  #calls = [];
  #chance;

  constructor(chance) {
    this.#chance = chance;
  }

  /** No less than all the calls so far can hold. */
  get bytes() {
    return this.#calls.reduce((sum, call) => sum + 12 * (call.padding + 1_000), 0);
  }

  methods(process) {
    const chance = this.#chance;
    const enter = ({ metadata }) => {
      const call = this.#calls[metadata.index];
      assert.equal(++call.runs, 1, `call ${metadata.index} ran twice`);
      call.running = process;
      return call;
    };
    // A cancelled method that rested for longer would be reported.
    const rest = async () =>
      chance.hit(0.5) && await process.sleep(chance.scale(CANCEL_GRACE_MS - 10));
    const body = async function* (input, context) {
      const call = enter(context);
      try {
        for await (const item of input) {
          await rest();
          if (item === call.throwsAt) throw new RemoteError("planned", item);
          yield { item, padding: new Uint8Array(call.padding) };
        }
      } finally {
        call.running = undefined;
      }
    };
    return { stream: body, call: (input, context) => Array.fromAsync(body(input, context)) };
  }

  /** Resolves to the call's record, whose `lost` is the outcome of a `CallLostError`. */
  async make(session, process) {
    const chance = this.#chance;
    await process.sleep(chance.scale(3_000));
    const items = Array.from({ length: chance.scale(12) }, (_, item) => item);
    const call = {
      runs: 0,
      padding: chance.scale(30_000),
      throwsAt: chance.hit(0.2) ? chance.below(items.length) : -1,
    };
    const controller = new AbortController();
    const options = { signal: controller.signal, metadata: { index: this.#calls.push(call) - 1 } };
    if (chance.hit(0.1)) options.timeoutMs = chance.scale(2_000);
    const input = chance.hit(0.5) ? items : (async function* () {
      yield* items;
    })();
    const got = [], breakAt = chance.hit(0.2) ? chance.below(items.length) : -1;
    const cancel = chance.pick(["no", "no", "no", "at once", "later"]);
    const outcome = (async () => {
      if (chance.hit(0.5)) {
        got.push(...(await session.call("call", input, options)).map(({ item }) => item));
      } else {
        for await (const { item } of session.stream("stream", input, options)) {
          got.push(item);
          if (item === breakAt) return;
        }
      }
      assert.deepEqual(got, items);
      assert.equal(call.runs, 1);
    })();
    if (cancel === "at once") controller.abort();
    if (cancel === "later") process.after(chance.scale(1_000), () => controller.abort());
    call.mustNotRun = cancel === "at once";
    await outcome.catch((error) => {
      if (error instanceof RemoteError) {
        assert.deepEqual([error.message, error.code], ["planned", call.throwsAt]);
      } else if (error instanceof CallLostError) {
        call.mustNotRun ||= error.outcome === "not-started";
      } else if (error instanceof SessionClosedError) call.mustNotRun = true;
      else if (error.name !== "AbortError" && error.name !== "TimeoutError") throw error;
      if (error instanceof CallLostError) call.lost = error.outcome;
    });
    assert.deepEqual(got, items.slice(0, got.length), "a stream lost or repeated an item");
    return call;
  }

  check(mayBeLost) {
    for (const [index, call] of this.#calls.entries()) {
      assert.ok(call.runs <= Number(!call.mustNotRun), `call ${index} ran ${call.runs} times`);
      assert.ok(!call.running?.alive, `the method of call ${index} never reached its finally`);
      assert.ok(mayBeLost || !call.lost, `call ${index} was lost for no reason`);
    }
  }
}

import assert from "node:assert/strict";
import { connectOn } from "../../client/connect.ts";
import { realRuntime } from "../../endpoint/runtime.ts";
import { stage, test } from "../support/pair.ts";
import { SteadyClock } from "../support/steady_clock.ts";

test("a farewell is still read after a write has failed", async () => {
  using clock = new SteadyClock();
  await using t = await stage();
  let link, owner;
  const dial = async (...args) => {
    link = await realRuntime.transport.dial(...args);
    const start = link.start.bind(link);
    link.start = (given) => start(owner = given);
    return link;
  };
  const client = await connectOn({ ...realRuntime, clock, transport: { dial } }, t.proxy.url, {});
  link.write = () => {
    t.accepted.get(client.id).abort("goodbye");
    owner.writeFailed(new Error("broken pipe"));
    return false;
  };
  client.send("into the void");
  assert.match((await client.closed).message, /goodbye/);
  assert.equal(t.proxy.accepted, 1);
});

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

/** Deno's socket and the application's loop are in a session's counts. */
Deno.test("a WebSocket session and a delivery take no more objects and promises than they need", () => {
  const args = ["run", "-A", "--no-check", import.meta.resolve("./census.ts")];
  const counts = JSON.parse(execFileSync(Deno.execPath(), args, { encoding: "utf8" }));
  const { session, afterCall, delivery, allWait, promisesMade } = counts;
  const isWithin = (count, least, most) =>
    assert.ok(count > least && count < most, `${count} in ${JSON.stringify(counts)}`);
  isWithin(session.objects, 40, 76);
  isWithin(session.promises, 4, 8.5);
  isWithin(afterCall.objects - session.objects, 0, 20);
  // A broadcast that waits for its acknowledgement keeps no object for each member.
  assert.ok(allWait);
  isWithin(delivery.objects, -0.1, 0.1);
  isWithin(promisesMade, 0, 1.1);
});

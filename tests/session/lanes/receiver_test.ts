import assert from "node:assert/strict";
import { encode } from "../../../codec/encode.ts";
import { stage, test } from "../../support/pair.ts";
import { dataFrame, dial, hello, join, lastWords, OPENING } from "../../support/wire.ts";

const LOOPS = { "one by one": (session) => session, "in batches": (session) => session.batches() };

for (const [how, loopOf] of Object.entries(LOOPS)) {
  for (const count of [2, 4, 6]) {
    test(`a frame of 3 messages that says ${count} is refused when read ${how}`, async () => {
      const { promise: closed, resolve } = Promise.withResolvers();
      function onSession(session) {
        Array.fromAsync(loopOf(session)).catch(() => {});
        resolve(session.closed);
      }
      await using t = await stage({ onSession });
      using conn = await dial(t.server);
      lastWords(conn);
      const messages = join(...["a", "b", "c"].map((text) => encode(text)));
      const frame = dataFrame({ lane: 0, offset: 0, first: 0, count }, messages);
      await conn.write(join(hello(), OPENING, frame));
      assert.match((await closed).message, /holds another number of messages than it says/);
    });
  }
}

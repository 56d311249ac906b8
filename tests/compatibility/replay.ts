/**
 * Plays one side of a recording to a live peer. Each frame waits until the peer has said what the
 * recorded peer had by then. It goes out as recorded, except for numbers that count the peer's own
 * bytes, so the peer may batch and time its frames as it likes.
 */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { PATIENCE_MS, sleep } from "../support/pair.ts";
import { framesOf, MAGIC, numberAt, setNumber, typeOf, write } from "./frames.ts";
import { Progress } from "./progress.ts";

export async function replay(links, role, nextConnection) {
  const [recorded, live] = [new Progress(), new Progress()];
  for (const link of links) {
    using conn = await nextConnection();
    conn.setNoDelay(true);
    recorded.startLink();
    live.startLink();
    await playLink(conn, link, role, recorded, live);
  }
  assert.deepEqual(live.meaning, recorded.meaning);
  assert.deepEqual([...recorded.fields.difference(live.fields)], []);
}

async function playLink(conn, link, role, recorded, live) {
  let hungUp = false;
  const reading = (async () => {
    for await (const frame of framesOf(conn)) live.add(frame);
  })();
  reading.catch(() => {}).then(() => hungUp = true);

  async function catchUp() {
    for (const deadline = Date.now() + PATIENCE_MS; live.lacks(recorded); await sleep(1)) {
      if (hungUp) await reading;
      assert.ok(!hungUp && Date.now() < deadline, `the peer never sent ${live.lacks(recorded)}`);
    }
  }

  await write(conn, MAGIC);
  for (const { side, frame } of link) {
    if (side !== role) {
      recorded.add(frame);
      continue;
    }
    await catchUp();
    // A peer that has finished may hang up on the last frames. If it has not, `catchUp` will tell.
    await write(conn, adapt(frame, recorded, live)).catch(() => {});
  }
  await catchUp();
  // A full close could reset the connection, and take frames with it that the recording counts on.
  await conn.closeWrite().catch(() => {});
  await reading;
}

function adapt(original, recorded, live) {
  const frame = Buffer.from(original);
  const type = typeOf(frame);
  if (type === "RECEIPT" || type === "PONG") setNumber(frame, 0, live.linkBytes);
  if (type === "ACK") {
    const around = (at) => live.offsetsAround(recorded, numberAt(frame, 0), numberAt(frame, at));
    setNumber(frame, 1, around(1).after);
    setNumber(frame, 3, around(3).before);
  }
  return frame;
}

import assert from "node:assert/strict";
import { MAX_SLAB_BYTES, SLAB_BYTES } from "../../limits.ts";
import { SocketLink } from "../../transport/socket_link.ts";

Deno.test("a socket's scratch space grows in a burst, shrinks after it, and is reused", async () => {
  const lengths = [...Array(20).fill(Infinity), ...Array(20).fill(5)], spaces = [];
  const read = (into) => {
    spaces.push(into);
    return Promise.resolve(lengths.length > 0 ? Math.min(lengths.shift(), into.length) : null);
  };
  await new Promise((ended) => new SocketLink({ read }).start({ received() {}, ended }));
  assert.equal(spaces[19].length, MAX_SLAB_BYTES);
  assert.equal(spaces.at(-1).length, SLAB_BYTES[0]);
  assert.equal(spaces.at(-1), spaces.at(-2));
});

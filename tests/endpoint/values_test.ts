/** Values, from one application to the other. The codec's tests have the cases. */
import assert from "node:assert/strict";
import { RemoteError } from "../../mod.ts";
import { KiB, pair, pattern, range, rejection, take, test } from "../support/pair.ts";

class User {
  name = "Ada";
  password = "secret";
  toJSON() {
    return { name: this.name };
  }
}

test("toJSON covers everything that a side sends", async () => {
  const user = new User(), shown = { name: "Ada" }, arrived = [];
  const methods = {
    note: (input, { metadata }) => (arrived.push(input, metadata.user), user),
    async *items(input) {
      arrived.push(...await Array.fromAsync(input));
      yield user;
    },
    fail() {
      throw new RemoteError("no", "no", { data: user });
    },
  };
  await using t = await pair({
    server: { methods, authenticate: (credentials) => (arrived.push(credentials), true) },
    client: { credentials: user },
  });
  await t.server.group("g").add(t.peer);
  await t.server.group("g").send(user);
  await t.client.send(user);
  const results = [
    ...await take(t.client, 1),
    ...await take(t.peer, 1),
    await t.client.call("note", user, { metadata: { user } }),
    ...await Array.fromAsync(t.client.stream("items", ReadableStream.from([user]))),
    (await rejection(t.client.call("fail"))).data,
  ];
  assert.deepEqual([...arrived, ...results], range(9).map(() => shown));
});

test("a consumer of readable may transfer every chunk that it gets", async () => {
  await using t = await pair();
  const sent = range(200).map((index) => pattern(1 + index % 7 * KiB));
  for (const [index, bytes] of sent.entries()) t.client.send(index % 2 ? bytes : { bytes });
  t.client.end();
  const received = [];
  for await (const message of t.peer.readable) {
    const bytes = message.bytes ?? message;
    received.push(new Uint8Array(bytes.buffer.transfer()));
  }
  assert.deepEqual(received, sent);
});

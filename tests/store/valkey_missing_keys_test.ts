/** A Valkey that has lost some keys and kept others, as one does that has evicted. */
import assert from "node:assert/strict";
import { valkeyStore } from "../../store/valkey.ts";
import { BY_NAME, clusterTest } from "../support/cluster.ts";
import { range, take, until } from "../support/pair.ts";
import { bytes, open } from "../support/store_conformance.ts";

const LIMITS = { maxBytes: 1e6, maxTotalBytes: 1e7 };
const TTL_MS = 60_000;
const NO_CHANGE = { acknowledged: [], expired: [], cursors: [], left: [] };
const MAIL_KEYS = [
  ...["log", "letters", "acknowledged", "members"].map((part) => `{m:ada}:${part}`),
  ...["due", "acknowledged", "all"].map((part) => `mail:${part}`),
];
const texts = (letters) => letters.map(({ bytes }) => new TextDecoder().decode(bytes));

clusterTest(
  "a mailbox goes on without any of its keys, and keeps what its log has",
  async ({ valkey }) => {
    await using user = await open(await valkeyStore(valkey.url));
    const mail = user.mailboxes;
    const post = (text) => mail.post("ada", [{ bytes: bytes(text), ttlMs: TTL_MS }], LIMITS);
    const update = (change) => mail.update("ada", { ...NO_CHANGE, ...change }, LIMITS);
    for (const subset of range(2 ** MAIL_KEYS.length).slice(1)) {
      const gone = MAIL_KEYS.filter((_, at) => subset >> at & 1);
      const hasLog = !gone.includes("{m:ada}:log");
      await mail.join("ada", "slow");
      for (const text of ["read", "unread"]) await post(text);
      const { letters: [first] } = await mail.read("ada", "slow", 0, 1);
      await update({ acknowledged: [first.number] });
      await valkey.command("DEL", ...gone.map((key) => `holdfast:${key}`));

      assert.deepEqual(await post("later"), ["stored"], `${gone}`);
      await mail.join("ada", "new");
      await update({});
      const [slow, fresh] = await Promise.all(
        ["slow", "new"].map((id) => mail.read("ada", id, 0, 1e6)),
      );
      const waiting = hasLog ? ["unread", "later"] : ["later"];
      assert.deepEqual(texts(fresh.letters), waiting, `${gone}`);
      if (hasLog) assert.deepEqual(texts(slow.letters), ["read", ...waiting], `${gone}`);
      else assert.equal(slow, "not-a-member", `${gone}`);

      if (gone.includes("mail:due") && !gone.includes("mail:all")) {
        await assert.rejects(mail.takeOverdue(0), /lost its index of letters/, `${gone}`);
      }
      const overdue = await mail.takeOverdue(2 * TTL_MS);
      assert.deepEqual(texts(overdue.letters), waiting, `${gone}`);
      await update({ expired: overdue.letters.map(({ number }) => number), left: ["slow", "new"] });
      const lost = overdue.lost + (await mail.takeOverdue(2 * TTL_MS)).lost;
      if (hasLog) assert.equal(lost, 0, `${gone}`);
      else if (!gone.includes("mail:due")) assert.ok(lost >= 1, `${gone}`);
      assert.equal(await valkey.command("EXISTS", "holdfast:mail:due"), 0, `${gone}`);
      assert.equal(await valkey.command("HGET", "holdfast:mail:all", "cost"), "0", `${gone}`);
    }
  },
);

clusterTest(
  "a user whose letters were evicted gets in, and onError is told",
  async ({ at, valkey }) => {
    const server = await at.serve({
      ...BY_NAME,
      store: await valkeyStore(valkey.url, { leaseMs: 400 }),
    });
    await server.user("ada").send("evicted");
    await valkey.command("DEL", "holdfast:{m:ada}:log");
    const client = await at.connect({ credentials: "ada" });
    await server.user("ada").send("new");
    assert.deepEqual(await take(client, 1), ["new"]);
    await until(() => at.errors.length > 0);
    assert.deepEqual(at.errors.map(String), [
      "HoldfastError: the store has lost 1 of the messages in users' mailboxes",
    ]);
  },
);

for (const parts of [["log"], ["members"], ["log", "members"]]) {
  clusterTest(
    `a member is told of a broadcast that it misses for want of ${parts}`,
    async ({ at, valkey, start }) => {
      const join = (session) =>
        session.server.group("g").add(session).then(() => session.send("joined"));
      const sender = await start();
      await start({ onSession: join });
      const client = await at.connect();
      await take(client, 1);
      await valkey.command("DEL", ...parts.map((part) => `holdfast:{g:g}:${part}`));
      await sender.group("g").send("missed");
      assert.match((await client.closed).message, /broadcasts to group "g" are missing/);
      const next = await at.connect();
      await take(next, 1);
      await sender.group("g").send("heard");
      assert.deepEqual(await take(next, 1), ["heard"]);
    },
  );
}

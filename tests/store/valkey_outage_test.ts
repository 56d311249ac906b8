/** What the Valkey store says through `onOutage`. */
import assert from "node:assert/strict";
import { inspect } from "node:util";
import { valkeyStore } from "../../store/valkey.ts";
import { until } from "../support/pair.ts";
import { startProxy } from "../support/proxy.ts";
import { claim, open, setRecord } from "../support/store_conformance.ts";
import { startValkey, valkeyMissing } from "../support/valkey.ts";

const PASSWORD = "hunter2";
const RIGHTS = ["~*", "&*", "+@all"];

function test(behaviour, body) {
  Deno.test(`valkey: ${behaviour}`, { ignore: valkeyMissing }, async () => {
    await using valkey = await startValkey(["--user", "app", "on", `>${PASSWORD}`, ...RIGHTS]);
    await using proxy = startProxy(`tcp://127.0.0.1:${valkey.port}`);
    const address = `valkey://${new URL(proxy.url).host}`;
    const url = address.replace("//", `//app:${PASSWORD}@`);
    await using user = await open(await valkeyStore(url, { leaseMs: 600 }));
    const reports = [];
    user.onOutage = (cause) => reports.push(cause);
    const owner = await claim(user, "k");

    /** Checks that a fault is reported once however many tries fail, and its end once. */
    async function outage(begin, end, cause) {
      await begin();
      await until(() => reports.length > 0);
      const { accepted } = proxy;
      await proxy.until(() => proxy.accepted >= accepted + (cause.tries ?? 6));
      assert.equal(reports.length, 1);
      assert.match(reports[0].message, cause.text);
      assert.ok(reports[0].message.includes(address), reports[0].message);
      assert.ok(!inspect(reports[0]).includes(PASSWORD));
      await end();
      await until(() => reports.length > 1);
      await owner.commit(setRecord("x"));
      assert.deepEqual(reports.splice(0).slice(1), [undefined]);
    }
    await body({ valkey, proxy, owner, reports, outage });
  });
}

test("each outage is reported once, and so is its end", async ({ valkey, proxy, outage }) => {
  await outage(() => valkey.stop(), () => valkey.start(), { text: /cannot be reached: \w/ });
  const refuse = () => (proxy.refuse(), proxy.cut());
  await outage(refuse, () => proxy.restore(), { text: /reached: .*ECONNREFUSED/, tries: 0 });
});

test("a server that has stopped answering is an outage", async ({ valkey, outage }) => {
  await outage(() => valkey.pause(), () => valkey.resume(), { text: /does not answer/, tries: 0 });
});

test("a password that no longer works is an outage", async ({ valkey, proxy, outage }) => {
  const setUser = (rule) => valkey.command("ACL", "SETUSER", "app", rule);
  const revoke = () => setUser(`<${PASSWORD}`).then(() => proxy.cut());
  await outage(revoke, () => setUser(`>${PASSWORD}`), { text: /refused: WRONGPASS/ });
});

test("a server that takes connections but no writes is one outage", async ({ valkey, outage }) => {
  const needReplicas = (count) => () =>
    valkey.command("CONFIG", "SET", "min-replicas-to-write", count);
  await outage(needReplicas("1"), needReplicas("0"), { text: /refused: NOREPLICAS/ });
});

test("a fault that the next dial mends is no outage", async ({ valkey, proxy, owner, reports }) => {
  proxy.cut();
  await owner.commit(setRecord("x"));
  await valkey.command("SCRIPT", "FLUSH");
  await owner.commit(setRecord("y"));
  assert.deepEqual(reports, []);
});

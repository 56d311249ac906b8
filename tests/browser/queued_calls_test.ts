import assert from "node:assert/strict";
import { eventually, until } from "../support/pair.ts";
import { postgresMissing } from "../support/postgres.ts";
import { keepLedger } from "./queued_ledger.ts";
import { inEachBrowser } from "./tabs.ts";

function startClient({ url, database }) {
  globalThis.client = createClient(url, { store: indexedDbStore(database, { user: "ada" }) });
}
const enqueue = (inputs) =>
  Promise.all(inputs.map((n) => client.enqueue("note", n))).then(() => {});
const outbox = () => client.outbox.map(({ input }) => input);

inEachBrowser("queued calls", async (step) => {
  await step(
    "each tab keeps its own through a reload, and a closed tab's are made for it",
    async (t) => {
      const ran = [];
      const server = await t.server({ methods: { note: (input) => void ran.push(input) } });
      const options = { url: server.url, database: "queued" };
      server.goOffline();
      let [first, second] = [await t.newTab(), await t.newTab()];
      for (const tab of [first, second]) await tab.run(startClient, options);
      await first.run(enqueue, ["a1", "a2"]);
      await second.run(enqueue, ["b1", "b2"]);
      first = await first.reload();
      await first.run(startClient, options);
      await first.run(enqueue, ["a3"]);
      assert.deepEqual(await first.run(outbox), ["a1", "a2", "a3"]);
      second.close();
      server.proxy.restore();
      await first.run(() => client.reconnect());
      await until(() => ran.length >= 5);
      assert.deepEqual(ran.toSorted((a, b) => a[0].localeCompare(b[0])), [
        "a1",
        "a2",
        "a3",
        "b1",
        "b2",
      ]);
      await eventually(async () => (await first.run(outbox)).length === 0);
    },
  );
});

if (postgresMissing) Deno.test.ignore("queued calls into Postgres", () => {});
else {
  inEachBrowser(
    "queued calls into Postgres",
    (step) =>
      step(
        "1,200 commit once and in order through reloads, kills and deploys",
        (t) => keepLedger(t, { calls: 1_200, rounds: 3 }),
      ),
    { only: "Chromium" },
  );
}

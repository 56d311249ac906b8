import assert from "node:assert/strict";
import { DatabaseSync } from "node:sqlite";
import { PATIENCE_MS, sleep, test } from "../support/pair.ts";
import { program, seeded, unusedUrl } from "../support/programs.ts";
import { tempFolder } from "../support/transports.ts";

const MESSAGES = 100_000;
const KILLS = 50;

test(
  "each side is killed 50 times in 100,000 messages each way, and both ledgers are exact",
  async () => {
    using folder = tempFolder();
    const url = unusedUrl();
    const start = (role) => program("examples/exactly_once.ts", [role, url, folder.path, MESSAGES]);
    await using running = new AsyncDisposableStack();

    /** Spreads the kills over the transfer, and resolves to the process that is left alive. */
    async function torment(role, random) {
      for (let kill = 0; kill < KILLS; kill++) {
        const victim = running.use(start(role));
        // Some die while they start up and recover, and the others in full flow.
        if (random() < 0.2) await sleep(50 + random() * 200);
        else {
          const thousands = Math.floor((kill + random()) / KILLS * 0.85 * MESSAGES / 1000);
          const later = Array.from({ length: 100 - thousands }, (_, at) => thousands + at || "");
          await victim.sees(new RegExp(`recorded (${later.join("|")})\\d{3}\\n`));
          await sleep(random() * 15);
        }
        const { code, stderr } = await victim.kill("SIGKILL");
        assert.deepEqual([code, stderr], [137, ""]);
      }
      return running.use(start(role));
    }

    const [server, client] = await Promise.all([
      torment("server", seeded(1)),
      torment("client", seeded(2)),
    ]);
    const { code, stdout, stderr } = await client.done;
    assert.deepEqual([code, stderr], [0, ""]);
    assert.match(stdout, /100000 orders placed, 100000 receipts recorded/);
    assert.equal((await server.kill("SIGKILL")).stderr, "");
    for (const role of ["server", "client"]) {
      using ledger = new DatabaseSync(`${folder.path}/${role}-ledger.db`);
      const { rows, misplaced } = ledger.prepare(
        "SELECT count(*) AS rows, sum(order_number != rowid) AS misplaced FROM ledger",
      ).get();
      assert.deepEqual({ role, rows, misplaced }, { role, rows: MESSAGES, misplaced: 0 });
    }
  },
  10 * PATIENCE_MS,
);

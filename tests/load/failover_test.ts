/** Three server processes and 100 clients, while Valkey's primaries are killed and its slots move. */
import assert from "node:assert/strict";
import { connect } from "../../mod.ts";
import { range, sleep, test, until } from "../support/pair.ts";
import { program, seeded, unusedUrl } from "../support/programs.ts";
import { valkeyMissing } from "../support/valkey.ts";
import { ValkeyCluster, ValkeySentinels } from "../support/valkey_shards.ts";

const CLIENTS = 100;
/** Node and Bun run a share of them. */
const KILLS = process.versions.deno ? 10 : 2;
const NAMES = ["a", "b", "c"];
/** For this long before some of the kills, the primary takes writes that its replica never gets. */
const LAG_MS = 400;

/** `harass` gets a function that resolves once every client has had another echo. */
function ledgerTest(name, Shards, harass) {
  if (valkeyMissing) return Deno.test.ignore(name, () => {});
  test(name, async () => {
    await using stack = new AsyncDisposableStack();
    const shards = stack.use(await Shards.start());
    const options = { ...shards.options, replicas: 1 };
    const servers = NAMES.map((name) => {
      const setUp = { url: unusedUrl(), urls: shards.urls, options, name, clients: CLIENTS };
      return stack.use(
        program("tests/fixtures/sharded_server.ts", [JSON.stringify(setUp)], { input: null }),
      );
    });
    const urls = await Promise.all(servers.map((server) => server.url()));
    const failures = [];
    const run = (task) => task().catch((error) => failures.push(error));
    const settle = (isDone) => until(() => (assert.deepEqual(failures, []), isDone()));
    const random = seeded(1);
    let isSending = true;

    const clients = await Promise.all(
      range(CLIENTS).map(async (index) => {
        const ownOrder = range(3).map((at) => urls[(index + at) % 3]);
        const session = await connect(ownOrder, { credentials: `${index}` });
        stack.defer(() => (session.abort(), session.close().catch(() => {})));
        const client = { session, news: {}, mail: {}, followed: 0 };
        client.sending = run(async () => {
          for (; isSending; await sleep(1_000 * random())) {
            await session.send(session.sentCount + 1);
          }
        });
        run(async () => {
          for await (const number of session) assert.equal(number, session.receivedCount);
        });
        for (const channel of ["news", "mail"]) {
          run(async () => {
            for await (const [from, number] of session.channel(channel)) {
              assert.equal(number, client[channel][from] ?? 0, `${channel} from ${from}`);
              client[channel][from] = number + 1;
            }
          });
        }
        run(async () => {
          for await (const { value } of session.follow("read", NAMES[index % 3])) {
            assert.equal(value, client.followed++);
          }
        });
        return client;
      }),
    );
    const progress = async () => {
      const before = clients.map(({ session }) => session.receivedCount);
      await settle(() => clients.every(({ session }, at) => session.receivedCount > before[at]));
    };
    await progress();
    await harass(shards, progress);

    isSending = false;
    await Promise.all(clients.map(({ sending }) => sending));
    const wrote = await Promise.all(servers.map(async (server) => {
      await server.endInput();
      return JSON.parse((await server.sees(/wrote (.*)\n/))[1]);
    }));
    await settle(() =>
      clients.every(({ session, news, mail, followed }, index) =>
        session.receivedCount === session.sentCount && followed === wrote[index % 3].feed &&
        NAMES.every((from, at) => news[from] === wrote[at].news && mail[from] === wrote[at].mail)
      )
    );
    const echoes = clients.reduce((sum, { session }) => sum + session.sentCount, 0);
    console.log(JSON.stringify({ echoes, wrote }));
    for (const server of servers) assert.equal((await server.kill("SIGKILL")).stderr, "");
  }, 600_000);
}

ledgerTest(
  `a cluster keeps an exact ledger through a resharding and ${KILLS} killed primaries`,
  ValkeyCluster,
  async (cluster, progress) => {
    const [from, to] = await cluster.primaries();
    await cluster.reshard(from, to, 1_500);
    await progress();
    for (const kill of range(KILLS)) {
      await cluster.failOver((await cluster.primaries())[kill % 3], kill % 2 ? 0 : LAG_MS);
      await progress();
    }
  },
);

ledgerTest(
  "Sentinels keep an exact ledger through a failover",
  ValkeySentinels,
  async (group, progress) => {
    await group.failOver((await group.primaries())[0], LAG_MS);
    await progress();
  },
);

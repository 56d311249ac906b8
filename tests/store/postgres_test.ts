/** Setting up a Postgres store, and what it does when Postgres is in trouble. */
import assert from "node:assert/strict";
import fc from "npm:fast-check@^4.3.0";
import pg from "npm:pg@^8.16.0";
import { StoredGroup } from "../../store/logs/group_rules.ts";
import { MemoryTables } from "../../store/logs/memory_tables.ts";
import { inspectPostgresStore, postgresStore } from "../../store/postgres.ts";
import { BY_NAME, postgresTest } from "../support/cluster.ts";
import { eventually, range, rejection, take, test, until } from "../support/pair.ts";
import {
  bouncerMissing,
  oldPostgresMissing,
  startBouncer,
  startPostgres,
} from "../support/postgres.ts";
import { cutter } from "../support/postgres_cutter.ts";
import { sendAll } from "../support/site.ts";
import { bytes, change, claim, entry, open } from "../support/store_conformance.ts";

const valuesOf = async (feed, count) => (await take(feed.read(), count)).map(({ value }) => value);

test("a wrong URL or option is named, and no password is shown", async () => {
  for (const url of ["mysql://a:secret@db/app", "postgres://a:secret#@db:x/app", undefined, {}]) {
    const error = await rejection(postgresStore(url));
    assert.match(error.message, /needs a pg Pool, or a URL like postgres:/);
    assert.doesNotMatch(error.stack, /secret/);
  }
  const url = "postgres://a:secret@127.0.0.1:1/app";
  await assert.rejects(
    postgresStore(url),
    /^HoldfastError: cannot use the store at 127.0.0.1:1\/app: .*ECONNREFUSED/,
  );
  await assert.rejects(postgresStore(url, { shema: "a" }), /the nearest is "schema"/);
  await assert.rejects(postgresStore(url, { schema: "é".repeat(32) }), /1 to 63 bytes/);
  await assert.rejects(postgresStore(url, { leaseMs: 1 }), /leaseMs must be/);
});

postgresTest(
  "stores that start together make one schema, whatever its name",
  async ({ at, start, newStore, postgres }) => {
    const schema = `My "app"; $$ --'`;
    const [store] = await Promise.all(range(4).map(() => newStore({ schema })));
    const server = await start({ ...BY_NAME, store }), name = `'); drop table keys; \0\\`;
    await server.feed(name).append(name);
    await server.user(name).send(name);
    const client = await at.connect({ credentials: name });
    assert.deepEqual([await valuesOf(server.feed(name), 1), await take(client, 1)], [[name], [
      name,
    ]]);
    const [listed, ...others] = await inspectPostgresStore(postgres.url, {
      schema,
      identities: true,
    });
    assert.deepEqual([listed.id, listed.identity, others], [client.id, name, []]);
    await assert.rejects(
      inspectPostgresStore(postgres.url, { schema: "no" }),
      /schema "no" holds no store/,
    );
  },
);

postgresTest(
  "a missing right, another program's schema and a newer format are named",
  async ({ postgres }) => {
    await postgres.query(
      "create role app login; create schema own authorization app; create table about (x int)",
    );
    const asApp = postgres.url.replace("postgres@", "app@");
    await assert.rejects(postgresStore(asApp), /permission denied for database.*needs CREATE/);
    await postgresStore(asApp, { schema: "own" });
    await postgresStore(postgres.url);
    await assert.rejects(postgresStore(asApp), /permission denied for schema.*grant USAGE/);
    await postgres.query(
      "grant usage on schema holdfast to app; grant all on all tables in schema holdfast to app",
    );
    await assert.rejects(postgresStore(asApp), /lacks rights to (bell, holders|holders, bell) \(/);
    await postgres.query("grant all on all sequences in schema holdfast to app");
    await using store = await open(await postgresStore(asApp));
    await store.servers.tell("another", "hello");
    await store.mailboxes.join("ada", "session");
    await assert.rejects(postgresStore(postgres.url, { schema: "public" }), /a schema of its own/);
    await postgres.query("update holdfast.about set format = 2");
    for (const use of [postgresStore, inspectPostgresStore]) {
      await assert.rejects(
        use(postgres.url),
        /is version 2, and this release reads version 1 \(upgrade/,
      );
    }
  },
);

Deno.test("a Postgres that is too old is named", { ignore: oldPostgresMissing }, async () => {
  await using postgres = await startPostgres({}, `${process.env.POSTGRES_12}/`);
  await assert.rejects(postgresStore(postgres.url), /it is Postgres 12.*needs 13 or later/);
});

postgresTest(
  "a pool's password and parsers, and a database's defaults, change nothing",
  async ({ postgres, start }) => {
    await postgres.query(
      "alter database postgres set default_transaction_isolation = serializable",
    );
    const types = { getTypeParser: () => () => "the application's own" };
    const pool = new pg.Pool({ connectionString: postgres.url, types });
    const store = await postgresStore(pool), feed = (await start({ store })).feed("f");
    await store.once("key", (transaction) => feed.append(1, { transaction }));
    await Promise.all([feed.append(2), (await start()).feed("f").append(2)]);
    assert.deepEqual(await valuesOf(feed, 3), [1, 2, 2]);
    await pool.end();
  },
);

for (const isPooled of [false, true]) {
  if (isPooled && bouncerMissing) {
    Deno.test.ignore("an outage is waited out behind PgBouncer", () => {});
  } else {
    postgresTest(
      `an outage is waited out${isPooled ? " behind PgBouncer" : ""}`,
      async ({ at, postgres, start, newStore }) => {
        await using bouncer = isPooled ? await startBouncer(postgres) : undefined;
        const events = [], store = await newStore({}, bouncer?.url);
        const other = await start({ ...BY_NAME, store });
        const server = await start({ ...BY_NAME, store, onEvent: ({ type }) => events.push(type) });
        const client = await at.connect({ credentials: "ada" }), session = await server.next();
        await server.group("all").add(session);
        const followed = valuesOf(server.feed("f"), 2);
        await postgres.stop();
        const writes = Promise.all([
          sendAll(client, range(100)).then(() => client.flush()),
          other.feed("f").append(1),
          other.group("all").send("to all"),
          other.user("ada").send("to ada", { channel: "mail" }),
        ]);
        if (!isPooled) await until(() => events.includes("store-gone"));
        await postgres.start();
        await writes;
        await store.once("key", (transaction) => other.feed("f").append(2, { transaction }));
        assert.deepEqual([await take(session, 100), await followed], [range(100), [1, 2]]);
        assert.deepEqual([await take(client, 1), await take(client.channel("mail"), 1)], [[
          "to all",
        ], ["to ada"]]);
        if (!isPooled) await until(() => events.includes("store-back"));
        assert.deepEqual([(await take(other.listSessions(), 1))[0].id, at.errors], [client.id, []]);
        await Promise.all([server, other].map((one) => one.shutdown({ timeoutMs: 0 })));
      },
    );
  }
}

postgresTest("a write whose answer is lost happens once", async ({ postgres, newStore }) => {
  await using line = await cutter(postgres);
  await using store = await open(await newStore({}, line.url));
  const rule = { maxMessages: Infinity, maxBytes: Infinity, ttlMs: 60_000 };
  const owner = await claim(store, "key");
  for (const [index, when] of ["before", "after"].entries()) {
    line.cut(when, "commit\0");
    const { last } = await store.feeds.write("f", { messages: [bytes(when)], rule });
    assert.equal(last.sequence, index + 1);
    line.cut(when, "use_claims");
    await owner.commit(change({ append: [entry(index, bytes(when))] }));
    line.cut(when, ".claim(");
    assert.ok(await claim(store, when));
  }
  assert.deepEqual([await owner.read("out", 0, Infinity), line.cuts], [
    ["before", "after"].map(bytes),
    6,
  ]);
});

postgresTest(
  "when Postgres goes back to a backup, sessions and readers hear of it",
  async ({ at, postgres, start }) => {
    const server = await start({ onLost() {} });
    const client = await at.connect({ onLost() {} }),
      session = await server.next(),
      feed = server.feed("f");
    await feed.append("kept");
    const restore = await postgres.backUp();
    await client.send("lost");
    await client.flush();
    const after = await feed.append("lost");
    await restore();
    assert.match((await session.closed).message, /Postgres has lost data/);
    await feed.append("in its place");
    await assert.rejects(take(feed.read({ after }), 1), { code: "feed-gap" });
    assert.deepEqual(await valuesOf(feed, 2), ["kept", "in its place"]);
  },
);

postgresTest("a store can be made in a database that publishes all tables", async (given) => {
  await given.postgres.query("create publication everything for all tables");
  const feed = (await given.start()).feed("f");
  await feed.append(1);
  assert.deepEqual(await valuesOf(feed, 1), [1]);
});

postgresTest("logs from a dump of a busier Postgres are not news", async ({ postgres, start }) => {
  await (await start()).feed("f").append(1);
  await postgres.query("update holdfast.logs set changed_by = '1000000000'");
  const news = await postgres.query(
    "select news_kind from holdfast.news('a server', pg_current_snapshot(), '{}')",
  );
  assert.deepEqual(news, [{ news_kind: "snapshot" }]);
});

postgresTest("readers hear of a restore that did not restart Postgres", async (given) => {
  const feed = (await given.start()).feed("f");
  const forEachTable = (statements) =>
    given.postgres.query(["logs", "records", "entries"].map(statements).join(";"));
  await feed.append("kept");
  await forEachTable((name) => `create table saved_${name} as table holdfast.${name}`);
  const after = await feed.append("lost");
  await forEachTable((name) =>
    `truncate holdfast.${name}; insert into holdfast.${name} table saved_${name}`
  );
  await feed.append("in its place");
  await feed.append("next");
  await assert.rejects(take(feed.read({ after }), 1), { code: "feed-gap" });
});

postgresTest("an empty key that was taken over is deleted in the end", async (given) => {
  await using store = await open(await given.newStore());
  const kept = await claim(store, "kept");
  await kept.commit(change({ records: [["state", bytes("x")]] }));
  await kept.release();
  await claim(store, "empty");
  await (await claim(store, "empty", { takeOver: true })).release();
  await given.postgres.query("update holdfast.keys set fence = 1; select holdfast.tidy_keys()");
  const left = await given.postgres.query("select encode(name, 'escape') from holdfast.keys");
  assert.deepEqual(left, [{ encode: "kept" }]);
});

postgresTest(
  "a silent server's keys are free when its lease ends, and it is fenced off",
  async ({ postgres, newStore }) => {
    await using line = await cutter(postgres);
    await using silent = await open(await newStore({ leaseMs: 1_000 }, line.url));
    await using other = await open(await newStore({ leaseMs: 1_000 }));
    const old = await claim(silent, "session/1");
    await old.commit(change({ records: [["state", bytes("x")]] }));
    await silent.servers.others();
    assert.deepEqual([await other.unowned("session/"), await other.servers.others()], [[], [
      silent.servers.id,
    ]]);
    line.hold();
    await eventually(async () => (await other.unowned("session/")).length === 1);
    assert.deepEqual(await other.servers.others(), []);
    await (await claim(other, "session/1")).erase();
    line.release();
    assert.equal((await old.ended).reason, "taken");
  },
);

postgresTest(
  "a group in Postgres does what its rules do in memory",
  async ({ newStore, postgres }) => {
    await using store = await open(await newStore());
    const member = fc.nat(30).map(String), members = fc.array(member, { maxLength: 20 });
    const step = fc.oneof(
      fc.tuple(fc.constantFrom("join", "join", "leave"), member),
      fc.tuple(
        fc.constant("publish"),
        fc.record({
          channel: fc.constant(""),
          except: members,
          bytes: fc.constantFrom(9, 9_000).map((n) => new Uint8Array(n)),
        }, { noNullPrototype: true }),
      ),
      fc.tuple(fc.constant("advance"), members),
    );
    let groups = 0;
    const plain = (value) =>
      JSON.parse(
        JSON.stringify(
          value ?? null,
          (key, part) => key === "stamp" ? "" : part?.byteLength ?? part,
        ),
      );
    const property = fc.asyncProperty(
      fc.array(fc.array(step, { maxLength: 30, size: "max" })),
      async (rounds) => {
        const name = `${groups++}`, tables = new MemoryTables();
        const model = () =>
          new StoredGroup(tables, name, {
            origin: "",
            newStamp: () => "",
          });
        const real = store.groups;
        for (const steps of rounds) {
          const ends = [await real.join(name, "newest"), model().join("newest")];
          await real.leave(name, "newest");
          model().leave("newest");
          const results = steps.map(([method, arg]) => real[method](name, arg, ends[0]));
          const expected = steps.map(([method, arg]) => model()[method](arg, ends[1]));
          assert.deepEqual(plain(await Promise.all(results)), plain(expected));
          if (model().members().length === 0) continue;
          const [id] = model().members();
          assert.deepEqual(
            plain(await real.read(name, await real.join(name, id), Infinity)),
            plain(model().read(model().join(id), Infinity)),
          );
        }
        assert.deepEqual((await real.members(name)).sort(), model().members().sort());
        await Promise.all(model().members().map((id) => real.leave(name, id)));
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 15 });
    assert.deepEqual(
      await postgres.query(
        "select from holdfast.logs union all select from holdfast.records union all select from holdfast.entries",
      ),
      [],
    );
  },
);

postgresTest(
  "what has been delivered or has expired leaves no row",
  async ({ at, start, postgres }) => {
    const server = await start(BY_NAME);
    const client = await at.connect({ credentials: "ada" }), session = await server.next();
    await server.group("all").add(session);
    await Promise.all(range(600).map((n) => server.user("ada").send(n)));
    await server.group("all").send(600);
    await server.feed("brief", { ttlMs: 1 }).append("x".repeat(50_000));
    assert.deepEqual(await take(client, 601).then((got) => got.sort((a, b) => a - b)), range(601));
    await client.close();
    const all = ["keys", "logs", "records", "entries"].map((table) =>
      `select from holdfast.${table}`
    );
    await eventually(async () => (await postgres.query(all.join(" union all "))).length === 0);
  },
);

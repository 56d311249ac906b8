/** What the application's transactions do with a Postgres store. */
import assert from "node:assert/strict";
import { eq } from "npm:drizzle-orm@^0.45.0";
import { drizzle } from "npm:drizzle-orm@^0.45.0/node-postgres";
import { integer, pgTable } from "npm:drizzle-orm@^0.45.0/pg-core";
import pg from "npm:pg@^8.16.0";
import { createClient, serve } from "../../mod.ts";
import { postgresStore } from "../../store/postgres.ts";
import { BY_NAME, postgresTest, storesTest } from "../support/cluster.ts";
import { eventually, range, rejection, take, until } from "../support/pair.ts";

const valuesOf = async (feed, count) => (await take(feed.read(), count)).map(({ value }) => value);
const next = async (reader) => (await reader.next()).value;
const rowsOf = async (client) =>
  (await client.query("select n from notes order by n")).rows.map(({ n }) => n);

/** Gives `body` a `server` on `store`, a table of `notes`, and a connection `db`. */
const appTest = (name, body) =>
  postgresTest(name, async (given) => {
    const store = await given.newStore();
    const server = await given.start({
      ...BY_NAME,
      store,
      methods: given.methods = {},
      onCallError() {},
    });
    await using db = await given.postgres.connect();
    await db.query("create table notes (n integer primary key)");
    await body({ ...given, store, server, db });
    assert.deepEqual(given.at.errors, []);
  });

appTest(
  "once runs its work once, even on two servers at the same time",
  async ({ store, newStore, db }) => {
    const other = await newStore(), opened = await other.open();
    let runs = 0;
    const work = async (transaction) => {
      await transaction.query("insert into notes values ($1)", [++runs]);
      return { at: new Date(5), bytes: Uint8Array.of(1), nothing: undefined };
    };
    const results = await Promise.all(
      range(6).map((n) => [store, other][n % 2].once("hook\0 1", work)),
    );
    assert.deepEqual(
      results,
      range(6).map(() => ({ at: new Date(5), bytes: Uint8Array.of(1), nothing: undefined })),
    );
    await store.once("hook 2", work);
    assert.deepEqual(await rowsOf(db), [1, 2]);
    await opened.close();
  },
);

appTest("a once that fails leaves nothing, and can run again", async ({ store, db }) => {
  const insert = (transaction) => transaction.query("insert into notes values (1)");
  await db.query("create role nobody");
  const failures = [
    [(t) => insert(t).then(() => Promise.reject(new Error("mine"))), /mine/],
    [(t) => insert(t).then(() => insert(t).catch(() => {})), /transaction is aborted/],
    [(t) => insert(t).then(() => () => {}), /it is a function/],
    [insert, /result cannot be sent \(return the query's rows\)/],
    [(t) => insert(t).then(() => t.query("set local role nobody")).then(() => {}), /RESET ROLE/],
    [(t) => insert(t).then(() => t.query("rollback")).then(() => {}), /ended its own transaction/],
    [(t) => t.query("select pg_terminate_backend(pg_backend_pid())"), /terminat/],
  ];
  for (const [work, pattern] of failures) await assert.rejects(store.once("key", work), pattern);
  const request = new Request("http://127.0.0.1/hook", { method: "POST" });
  for (const key of [undefined, "", "k\ud800", 7, request, { id: "a.1", method: "card" }]) {
    await assert.rejects(store.once(key, insert), TypeError);
  }
  assert.deepEqual(await rowsOf(db), []);
  assert.equal(await store.once("key", async (t) => (await insert(t)).rowCount), 1);
});

appTest(
  "a queued call commits once, and a plain call each time",
  async ({ at, store, methods, db }) => {
    let runs = 0, faults = 2;
    const insert = async (
      transaction,
    ) => (await transaction.query("insert into notes values ($1)", [++runs]), runs);
    methods.note = async (_, context) => {
      const result = await store.once(context, insert);
      if (faults-- > 0) throw new Error("the answer is lost");
      return result;
    };
    methods.twice = (_, context) =>
      store.once(context, () => {}).then(() => store.once(context, insert)).catch(String);
    await using client = createClient(at.proxy.url);
    assert.equal(await (await client.enqueue("note")).result, 1);
    assert.deepEqual([await client.call("note"), await client.call("note")], [2, 3]);
    assert.match(
      await (await client.enqueue("twice")).result,
      /TypeError: method "twice" has called once already/,
    );
    assert.deepEqual(await rowsOf(db), [1, 2, 3]);
  },
);

appTest(
  "after 30 days a queued call's repeat is an error, and a key is new",
  async ({ at, store, methods, db }) => {
    let runs = 0;
    methods.run = (id, context) => store.once(Object.assign(context, { id }), () => ++runs);
    const client = await at.connect();
    const run = (key) =>
      key.includes(".") ? client.call("run", key) : store.once(key, () => ++runs);
    for (const key of ["box.1", "box.2", "hook"]) await run(key);
    const age = async (days) => {
      await db.query("update holdfast.results set made_at = now() - $1::interval", [
        `${days} days`,
      ]);
      await db.query("select holdfast.tidy_results()");
    };
    await age(29);
    assert.deepEqual([await run("box.2"), await run("hook")], [2, 3]);
    await age(31);
    await assert.rejects(run("box.1"), { code: "result-expired" });
    assert.deepEqual([await run("box.3"), await run("hook")], [4, 5]);
  },
);

appTest(
  "a write happens if and when its transaction commits",
  async ({ at, start, server, db }) => {
    const other = await start({ ...BY_NAME, isHidden: true });
    const client = await at.connect({ credentials: "ada" });
    await server.group("all").add(await server.next());
    const reader = server.feed("f").read(), first = next(reader);
    const write = async (word) => {
      const options = { transaction: db };
      await db.query("begin");
      const [cursor, , members] = await Promise.all([
        other.feed("f").append(word, options),
        other.user("ada").send(word, { ...options, channel: "mail" }),
        other.group("all").send(word, options),
        other.feed("f").end(undefined, options),
      ]);
      assert.deepEqual([members, (await server.feed("f").inspect()).state], [1, "missing"]);
      return cursor;
    };
    await write("undone");
    await db.query("rollback");
    const cursor = await write("done");
    await db.query("commit");
    assert.deepEqual([await first, await reader.next()], [{ cursor, value: "done" }, {
      done: true,
      value: undefined,
    }]);
    assert.deepEqual([await take(client, 1), await take(client.channel("mail"), 1)], [["done"], [
      "done",
    ]]);
    await db.query("begin");
    await assert.rejects(other.feed("f").append("late", { transaction: db }), {
      code: "feed-ended",
    });
  },
);

appTest("a write with no open transaction is refused", async ({ server, postgres, store, db }) => {
  const feed = server.feed("f"), pool = new pg.Pool({ connectionString: postgres.url });
  await assert.rejects(feed.append(1, { transaction: db }), /the transaction is not open/);
  for (const transaction of [pool, null, {}]) {
    await assert.rejects(feed.append(1, { transaction }), TypeError);
  }
  await assert.rejects(feed.end({ transaction: db }), /end takes its options second/);
  await db.query("begin");
  const late = rejection(feed.append(2, { transaction: db }));
  await db.query("rollback");
  assert.match((await late).message, /the transaction is not open/);
  await db.query("begin");
  const undone = [4, 5].map((n) => rejection(feed.append(n, { transaction: db })));
  await db.query("rollback; begin");
  for (const error of undone) assert.match((await error).message, /is not open|is aborted/);
  await db.query("commit");
  // `once` waits for a write that its work did not.
  await store.once("key", (transaction) => void feed.append(3, { transaction }));
  assert.deepEqual(await valuesOf(feed, 1), [3]);
});

appTest("a result that cannot be sent leaves no rows", async ({ at, store, methods, db }) => {
  const insert = (transaction) => transaction.query("insert into notes values (1)");
  methods.raw = (_, context) => store.once(context, insert);
  methods.big = (_, context) => store.once(context, (t) => insert(t).then(() => "x".repeat(4995)));
  methods.swallow = (_, context) => store.once(context, (t) => t.query("nonsense").catch(() => {}));
  await using client = createClient(at.proxy.url, { maxMessageBytes: 5000 });
  for (const method of ["raw", "big"]) {
    await assert.rejects(client.call(method), { code: "bad-result" });
    await assert.rejects((await client.enqueue(method)).result, { code: "bad-result" });
  }
  await assert.rejects(client.call("swallow"), { code: "internal" });
  assert.deepEqual(await rowsOf(db), []);
});

postgresTest("what outlasts a once joins no other transaction", async ({ postgres, start }) => {
  const pool = new pg.Pool({ connectionString: postgres.url, max: 1 });
  const store = await postgresStore(pool), feed = (await start({ store })).feed("f");
  let late;
  await assert.rejects(store.once("first", (t) => (late = t, Promise.reject(new Error("mine")))));
  await store.once("second", async (transaction) => {
    await assert.rejects(late.query("select 1"), /the transaction has ended/);
    await assert.rejects(feed.append("late", { transaction: late }), /the transaction has ended/);
    await feed.append("own", { transaction });
  });
  assert.deepEqual(await valuesOf(feed, 1), ["own"]);
  await pool.end();
});

postgresTest("a once that waits for its own pool is rolled back, and says why", async (given) => {
  const pool = new pg.Pool({ connectionString: given.postgres.url, max: 1 });
  const store = await postgresStore(pool), setting = "idle_in_transaction_session_timeout";
  let stuck;
  const work = async (transaction) => {
    assert.deepEqual((await transaction.query(`show ${setting}`)).rows, [{ [setting]: "30s" }]);
    await transaction.query(`set local ${setting} = 20`);
    await (stuck = pool.query("select 1"));
  };
  await assert.rejects(store.once("key", work), /use the transaction and not the pool/);
  await stuck;
  await pool.end();
});

postgresTest("a held mailbox keeps no other letter from being reported", async (given) => {
  const reported = [];
  const server = await given.start({ onUndelivered: ({ user }) => reported.push(user) });
  await using transaction = await given.postgres.connect();
  await server.user("held").send("old", { ttlMs: 300 });
  await transaction.query("begin");
  await server.user("held").send("new", { transaction });
  await server.user("free").send("other", { ttlMs: 400 });
  await until(() => reported.includes("free"));
  await transaction.query("commit");
  await until(() => reported.includes("held"));
});

postgresTest("the pool's timeouts are not the store's", async ({ postgres, start }) => {
  const pool = new pg.Pool({ connectionString: postgres.url, statement_timeout: 300 });
  const feed = (await start({ store: await postgresStore(pool) })).feed("f");
  await using transaction = await postgres.connect();
  await transaction.query("begin");
  await feed.append("first", { transaction });
  const behind = feed.append("second");
  await transaction.query("select pg_sleep(0.6); commit");
  await behind;
  assert.deepEqual(await valuesOf(feed, 2), ["first", "second"]);
  await pool.end();
});

storesTest("only Postgres takes a transaction", async ({ start }) => {
  const server = await start(), options = { transaction: { query() {} } };
  const writes = [
    server.feed("f").append(1, options),
    server.feed("f").end(undefined, options),
    server.user("ada").send(1, options),
    server.group("g").send(1, options),
  ];
  await Promise.all(
    writes.map((write) => assert.rejects(write, { name: "TypeError", message: /postgresStore/ })),
  );
}, ["memory", "sqlite", "valkey"]);

postgresTest(
  "a full pool and long transactions stall no session and no other log",
  async ({ at, postgres, start }) => {
    const pool = new pg.Pool({ connectionString: postgres.url, max: 1 });
    const server = await start({ store: await postgresStore(pool) });
    const names = range(20).map((n) => `held ${n}`);
    for (const name of names.slice(10)) await server.feed(name).append("before");
    const transaction = await pool.connect();
    await transaction.query("begin");
    for (const name of names) await server.feed(name).append("first", { transaction });
    const behind = Promise.all(names.map((name) => server.feed(name).append("second")));
    await server.feed("free").append("passes");
    const client = await at.connect();
    await client.send("passes");
    assert.deepEqual([await take(await server.next(), 1), await valuesOf(server.feed("free"), 1)], [
      ["passes"],
      ["passes"],
    ]);
    await transaction.query("commit");
    transaction.release();
    await behind;
    assert.deepEqual(await valuesOf(server.feed(names[0]), 2), ["first", "second"]);
    await pool.end();
  },
);

appTest(
  "the SQL functions append and send, from a trigger and under another role",
  async ({ at, server, db }) => {
    const client = await at.connect({ credentials: "a'da" });
    await db.query(`
    create role writer;
    grant usage on schema holdfast to writer;
    grant insert on notes to writer;
    create function tell() returns trigger language plpgsql as $$ begin
      perform holdfast.append('notes', to_jsonb(new)), holdfast.send('a''da', to_jsonb(new.n));
      return new;
    end $$;
    create trigger tell after insert on notes for each row execute function tell()`);
    const asWriter = (text) => db.query(`set local role writer; ${text}`);
    await assert.rejects(
      asWriter("insert into notes values (0)"),
      /permission denied for function/,
    );
    await db.query("grant execute on function holdfast.append, holdfast.send to writer");
    await db.query("begin; insert into notes values (-1); rollback");
    await asWriter("insert into notes select generate_series(0, 2499)");
    const feed = server.feed("notes");
    await feed.append({ n: 2500 });
    assert.deepEqual(await valuesOf(feed, 2501), range(2501).map((n) => ({ n })));
    assert.deepEqual(await take(client, 2500), range(2500));
  },
);

appTest("the SQL functions refuse what could not be delivered", async ({ server, db }) => {
  const append = (feed, json) => db.query("select holdfast.append($1, $2)", [feed, json]);
  const nested = (depth) => "[".repeat(depth) + "]".repeat(depth);
  await server.feed("over").end();
  await assert.rejects(append("over", "1"), /feed "over": it has ended/);
  await assert.rejects(append(null, "1"), /the name of a feed is NULL/);
  await assert.rejects(db.query("select holdfast.send('', '1')"), /the name of a user is ''/);
  await assert.rejects(
    append("f", JSON.stringify("x".repeat(2 ** 20))),
    /bytes of JSON; the limit/,
  );
  await assert.rejects(append("f", nested(128)), /nested/);
  for (const json of [null, nested(127), '{"__proto__": "é"}']) await append("f", json);
  assert.deepEqual(await valuesOf(server.feed("f"), 3), [
    null,
    JSON.parse(nested(127)),
    JSON.parse('{"__proto__": "é"}'),
  ]);
});

appTest(
  "a message has one cursor, before and after a server has stored it",
  async ({ server, postgres, db }) => {
    await using holder = await postgres.connect();
    const feed = server.feed("f");
    await db.query("begin; select holdfast.append('f', '1'), holdfast.append('f', '2')");
    const held = holder.query("begin; select holdfast.append('f', '3')");
    await eventually(async () =>
      (await db.query("select from pg_locks where not granted")).rowCount > 0
    );
    await db.query("commit");
    await held;
    const early = await take(feed.read(), 2);
    assert.equal((await db.query("select from holdfast.pending")).rowCount, 2);
    await holder.query("commit");
    await feed.append(4);
    assert.equal((await db.query("select from holdfast.pending")).rowCount, 0);
    assert.deepEqual((await take(feed.read(), 4)).slice(0, 2), early);
  },
);

appTest(
  "a snapshot has just the changes that are not in the messages after it",
  async ({ server, store, db }) => {
    const feed = server.feed("notes");
    const writers = range(4).map(async (writer) => {
      for (const n of range(50).map((at) => 4 * at + writer)) {
        await store.once(`${n}`, async (transaction) => {
          await transaction.query("insert into notes values ($1)", [n]);
          if (n % 3 === 0) await transaction.query("select holdfast.append('notes', $1)", [n]);
          else await feed.append(n, { transaction });
        });
      }
    });
    const follow = async (delay) => {
      await take(feed.read(), delay);
      const rows = [];
      for await (const item of feed.read({ snapshot: rowsOf })) {
        rows.push(
          ...item.snapshot ?? [item.value],
        );
      }
      return rows.sort((a, b) => a - b);
    };
    const followers = Promise.all(range(20).map((at) => follow(10 * at + 1)));
    await Promise.all(writers);
    await feed.end();
    for (const rows of await followers) assert.deepEqual(rows, range(200));
    const snapshot = (transaction) => transaction.query("delete from notes");
    await assert.rejects(next(feed.read({ snapshot })), /read-only transaction/);
    assert.equal((await rowsOf(db)).length, 200);
  },
);

appTest("a snapshot waits for no open transaction", async ({ server, db }) => {
  await db.query("begin; insert into notes values (1)");
  await server.feed("notes").append(1, { transaction: db });
  const reader = server.feed("notes").read({ snapshot: rowsOf });
  assert.deepEqual((await next(reader)).snapshot, []);
  await db.query("commit");
  assert.equal((await next(reader)).value, 1);
});

appTest(
  "Drizzle works inside once, and in a transaction on a client of its own",
  async ({ server, store, db }) => {
    const notes = pgTable("notes", { n: integer() }), feed = server.feed("notes");
    await store.once("key", async (transaction) => {
      const [note] = await drizzle(transaction).insert(notes).values({ n: 1 }).returning();
      await feed.append(note, { transaction });
    });
    await drizzle(db).transaction(async (orm) => {
      await orm.update(notes).set({ n: 2 }).where(eq(notes.n, 1));
      await feed.append({ n: 2 }, { transaction: db });
    });
    const { snapshot } = await take(
      feed.read({ snapshot: (t) => drizzle(t).select().from(notes) }),
      1,
    ).then(([item]) => item);
    assert.deepEqual([await valuesOf(feed, 2), snapshot], [[{ n: 1 }, { n: 2 }], [{ n: 2 }]]);
  },
);

appTest("a worker that only publishes takes no session", async ({ at, server, newStore }) => {
  const client = await at.connect({ credentials: "ada" }), store = await newStore();
  await using worker = await serve([], { store });
  await store.once("job 1", (transaction) => worker.user("ada").send("done", { transaction }));
  assert.deepEqual([await take(client, 1), worker.sessions.size, server.sessions.size], [
    ["done"],
    0,
    1,
  ]);
});

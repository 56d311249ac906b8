import assert from "node:assert/strict";
import { readdirSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import { sqliteStore } from "../../store/sqlite.ts";
import { readRecords } from "../../store/sqlite/file.ts";
import { hasSettled } from "../support/barriers.ts";
import { Running } from "../support/cli.ts";
import { onDeno, tempFolder } from "../support/runtime.ts";
import {
  bytes,
  change,
  claim,
  entry,
  open,
  setRecord,
  storeConformance,
} from "../support/store_conformance.ts";

const MiB = 1024 * 1024;

function scratch() {
  const folder = tempFolder().path;
  const path = `${folder}/store.db`;
  return {
    folder,
    path,
    store: sqliteStore(path),
    files: () => readdirSync(folder).map((name) => `${folder}/${name}`),
    [Symbol.dispose]: () => rmSync(folder, { recursive: true }),
  };
}

/** Runs `body` with `owner`, a claim on "k", in a process that may touch only `allowed`. */
function inProcess(path, body, shell = ":", allowed = path) {
  const source = `
    import { sqliteStore } from "${import.meta.resolve("../../store/sqlite.ts")}";
    const user = await sqliteStore(${JSON.stringify(path)}).open();
    const owner = await user.claim("k", { takeOver: false, keepMs: 1, onEnded() {} });
    ${body}`;
  const permissions = [`--allow-read=${allowed}`, `--allow-write=${allowed}`];
  const args = onDeno
    ? [
      "run",
      "-q",
      "--no-config",
      ...permissions,
      `data:text/javascript,${encodeURIComponent(source)}`,
    ]
    : ["--input-type=module", "-e", source];
  return new Running("sh", ["-c", `${shell}; exec "$@"`, "sh", process.execPath, ...args], {
    input: null,
  });
}

storeConformance("sqlite", scratch);

Deno.test("sqlite: a second process can read, but cannot open until the first is killed", async () => {
  using file = scratch();
  await using first = inProcess(
    file.path,
    `await owner.commit({ records: [["state", Uint8Array.of(120)]], append: [], remove: [] });
     console.log("ready");
     setInterval(() => {}, 1000);`,
  );
  await first.sees(/ready/);
  await assert.rejects(file.store.open(), /store\.db: another process has it open/);
  assert.deepEqual(readRecords(file.path), new Map([["k", new Map([["state", bytes("x")]])]]));
  assert.deepEqual(file.files().map((path) => statSync(path).mode & 0o777), [
    0o600,
    0o600,
    0o600,
  ]);
  first.kill("SIGKILL");
  await first.status;
  await using user = await open(file.store);
  assert.deepEqual(await user.unowned(""), ["k"]);
});

Deno.test("sqlite: stores on one path share it, and reading creates nothing", async () => {
  using file = scratch();
  assert.throws(() => readRecords(file.path), /store\.db: there is no such file/);
  assert.deepEqual(file.files(), []);
  {
    await using a = await open(file.store);
    await using b = await open(sqliteStore(file.path, { survivePowerLoss: false }));
    await (await claim(a, "k")).commit(setRecord("x"));
    assert.equal(await claim(b, "k"), undefined);
  }
  assert.equal(readRecords(file.path).size, 1);
  assert.deepEqual(file.files(), [file.path]);
});

Deno.test("sqlite: commits made together share a transaction", async () => {
  using file = scratch();
  await using user = await open(file.store);
  const owners = await Promise.all(Array.from({ length: 200 }, (_, n) => claim(user, `${n}`)));
  await Promise.all(owners.map((owner) => owner.commit(setRecord("x"))));
  // Each transaction adds at least a page to the log.
  assert.ok(statSync(`${file.path}-wal`).size < 50 * 4096);
});

const sql = (text) => (path) => {
  using database = new DatabaseSync(path);
  database.exec(text);
};
const ours = (damage) => async (path) => {
  await (await sqliteStore(path).open()).close();
  damage(path);
};
for (
  const [kind, make, message] of [
    ["text", (path) => writeFileSync(path, "notes\n".repeat(99)), /not a Holdfast store/],
    ["foreign", sql("PRAGMA journal_mode = WAL; CREATE TABLE t (a)"), /another program's SQLite/],
    ["newer", ours(sql("PRAGMA user_version = 2")), /version 2.*upgrade Holdfast/],
    ["truncated", ours((path) => truncateSync(path, 5000)), /corrupt/],
  ]
) {
  Deno.test(`sqlite: a ${kind} file is refused and left as it was`, async () => {
    using file = scratch();
    await make(file.path);
    const before = readFileSync(file.path);
    await assert.rejects(file.store.open(), (error) => {
      assert.match(error.message, message);
      return error.message.includes(file.path);
    });
    assert.deepEqual(readFileSync(file.path), before);
    assert.deepEqual(file.files(), [file.path]);
    assert.throws(() => readRecords(file.path), message);
  });
}

Deno.test("sqlite: a path that cannot be a store says why", async () => {
  using file = scratch();
  await assert.rejects(
    sqliteStore(`${file.folder}/no/a.db`).open(),
    /a\.db: its folder does not exist/,
  );
  await assert.rejects(sqliteStore(file.folder).open(), /it is a folder/);
  assert.throws(() => sqliteStore(":memory:"), /needs the path of a file/);
});

Deno.test("sqlite: a file that cannot grow refuses the commit and keeps the earlier ones", async () => {
  using file = scratch();
  const child = inProcess(
    file.path,
    `let offset = 0;
     try {
       for (; offset < 1000; offset++) {
         const append = [{ log: "out", offset, bytes: new Uint8Array(60_000) }];
         await owner.commit({ records: [], append, remove: [] });
       }
     } catch (error) {
       console.log(JSON.stringify([offset, error.message]));
     }
     await user.close();`,
    "trap '' XFSZ; ulimit -f 4096",
  );
  const [committed, message] = JSON.parse((await child.done).stdout);
  assert.match(message, /cannot write to the store .*store\.db: .*file size limit/);
  await using user = await open(file.store);
  assert.ok(committed > 0);
  assert.equal((await (await claim(user, "k")).read("out", 0, Infinity)).length, committed);
});

Deno.test("sqlite: the files stay small under load, and shrink after a backlog", async () => {
  using file = scratch();
  await using user = await open(sqliteStore(file.path, { survivePowerLoss: false }));
  const size = () => file.files().reduce((sum, path) => sum + statSync(path).size, 0);
  const owner = await claim(user, "k");
  const append = (offset) => [entry(offset, new Uint8Array(64 * 1024))];
  const removeTo = (to) => [{ log: "out", from: 0, to }];
  for (let n = 0; n < 500; n++) {
    await owner.commit(change({ append: append(n), remove: removeTo(n) }));
    await owner.read("out", 0, 1);
  }
  assert.ok(size() < 6 * MiB, `${size()}`);
  for (let n = 500; n < 1200; n++) await owner.commit(change({ append: append(n) }));
  assert.ok(size() > 40 * MiB);
  await owner.commit(change({ remove: removeTo(1200) }));
  for (let turn = 0; turn < 50; turn++) await new Promise(setImmediate);
  assert.ok(size() < 9 * MiB, `${size()}`);
});

async function drainBacklog(store) {
  await using user = await open(store);
  const owner = await claim(user, "é");
  const append = [entry(0, new Uint8Array(20 * MiB))];
  await owner.commit({ ...setRecord("x"), append });
  await owner.commit(change({ remove: [{ log: "out", from: 0, to: 1 }] }));
  await owner.release();
  assert.deepEqual(await user.unowned(""), ["é"]);
}

for (
  const settings of [
    "PRAGMA journal_mode = WAL",
    "PRAGMA page_size = 65536; PRAGMA encoding = 'UTF-16'; CREATE TABLE t (a); DROP TABLE t",
  ]
) {
  Deno.test(`sqlite: an empty file becomes a usual store after ${settings}`, async () => {
    using file = scratch();
    sql(settings)(file.path);
    await drainBacklog(file.store);
    assert.ok(statSync(file.path).size < 9 * MiB);
  });
}

Deno.test("sqlite: a store that cannot shrink closes, and uses its space again", async () => {
  using file = scratch();
  await ours(sql("PRAGMA auto_vacuum = NONE; VACUUM"))(file.path);
  await drainBacklog(file.store);
  await drainBacklog(file.store);
  assert.ok(statSync(file.path).size < 21 * MiB);
});

/** Takes the write lock, as a checkpoint does. */
function lock(path) {
  const tool = new DatabaseSync(path);
  tool.exec("BEGIN IMMEDIATE");
  return tool;
}

Deno.test("sqlite: a commit waits for the write lock, and so does the next owner", async () => {
  using file = scratch();
  await using user = await open(file.store);
  const owner = await claim(user, "k");
  using tool = lock(file.path);
  const committed = owner.commit(setRecord("x"));
  assert.equal(await hasSettled(committed), false);
  const next = claim(user, "k", { takeOver: true });
  assert.equal(await hasSettled(next), false);
  tool.exec("ROLLBACK");
  await committed;
  assert.deepEqual((await next).records.get("state"), bytes("x"));
});

Deno.test("sqlite: closing gives up on a write lock that is kept, and says so", async () => {
  using file = scratch();
  const user = await open(file.store);
  const owner = await claim(user, "k");
  using _tool = lock(file.path);
  const refused = assert.rejects(owner.commit(setRecord("x")), /holding its write lock/);
  await user.close();
  await refused;
});

/** Code that drops its process's locks. A recent SQLite is still held back by the second. */
const backUp = (path) =>
  `for (const end of ["", "-shm"]) (await import("node:fs")).readFileSync("${path}" + end);`;

for (const mayReadLog of [true, false]) {
  Deno.test(`sqlite: a backup and a reader cost no commit${mayReadLog ? "" : ", with no permission for the log"}`, async () => {
    using file = scratch();
    await using writer = inProcess(
      file.path,
      `const add = (offset) =>
         owner.commit({ records: [], append: [{ log: "out", offset, bytes: Uint8Array.of(offset) }], remove: [] });
       await add(0);
       ${backUp(file.path)}
       console.log("copied");
       for await (const _ of process.stdin);
       for (let offset = 1; offset <= 10; offset++) await add(offset);
       console.log("committed");
       setInterval(() => {}, 1000);`,
      ":",
      mayReadLog ? file.folder : `${file.path},${file.path}-shm`,
    );
    await writer.sees(/copied/);
    const reader = new DatabaseSync(file.path);
    reader.prepare("SELECT * FROM keys").all();
    reader.close();
    await writer.endInput();
    await writer.sees(/committed/);
    writer.kill("SIGKILL");
    await writer.status;
    await using user = await open(file.store);
    assert.equal((await (await claim(user, "k")).read("out", 0, Infinity)).length, 11);
  });
}

Deno.test("sqlite: a process whose lock was dropped stops once another has the file", async () => {
  using file = scratch();
  await using first = inProcess(
    file.path,
    `${backUp(file.path)}
     console.log("copied");
     for await (const _ of process.stdin);
     await owner.commit({ records: [["state", Uint8Array.of(1)]], append: [], remove: [] })
       .catch((error) => console.log(error.message));
     await user.close();`,
    ":",
    file.folder,
  );
  await first.sees(/copied/);
  await using second = await open(file.store);
  const owner = await claim(second, "k");
  await first.endInput();
  assert.match((await first.done).stdout, /another process has opened it since/);
  await owner.commit(setRecord("x"));
});

Deno.test("sqlite: a second process is refused after each commit of the first, through a checkpoint", async () => {
  using file = scratch();
  await using first = inProcess(
    file.path,
    `let offset = 0;
     for await (const _ of process.stdin) {
       const append = [{ log: "out", offset: offset++, bytes: new Uint8Array(${3 * MiB}) }];
       await owner.commit({ records: [], append, remove: [] });
       console.log("committed", offset);
     }`,
  );
  for (const count of [1, 2]) {
    await first.write("\n");
    await first.sees(new RegExp(`committed.*${count}`));
    await assert.rejects(open(file.store), /another process has it open/);
  }
  assert.ok(statSync(file.path).size > 6 * MiB);
});

Deno.test("sqlite: an erasure that a crash cut short is finished with no further write", async () => {
  using file = scratch();
  await using first = inProcess(
    file.path,
    `const bytes = new Uint8Array(8192);
     const append = Array.from({ length: 4000 }, (_, offset) => ({ log: "out", offset, bytes }));
     await owner.commit({ records: [], append, remove: [] });
     await owner.erase();
     process.exit();`,
  );
  await first.done;
  assert.ok(statSync(file.path).size > 30 * MiB);
  await using _user = await open(file.store);
  for (let turn = 0; turn < 50; turn++) await new Promise(setImmediate);
  assert.ok(statSync(file.path).size < 9 * MiB);
});

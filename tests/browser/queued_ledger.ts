/** Twenty clients queue calls that insert rows, while clients, servers and Postgres come and go. */
import assert from "node:assert/strict";
import { createClient } from "../../mod.ts";
import { sqliteStore } from "../../store/sqlite.ts";
import { eventually, range, sleep, until } from "../support/pair.ts";
import { freePort } from "../support/ports.ts";
import { startPostgres } from "../support/postgres.ts";
import { program, seeded } from "../support/programs.ts";
import { tempFolder } from "../support/runtime.ts";

const [CLIENTS, TABS] = [20, 4];

/** Runs in a page, or here. `keep` hears each answer, those to an earlier start's calls too. */
function startAuthor({ urls, name }, store, keep) {
  store ??= indexedDbStore(name, { user: name });
  keep ??= (n, id) => localStorage.setItem(`${name} ${n}`, id);
  const client = createClient(urls, { store, credentials: name });
  const watched = new WeakSet();
  client.addEventListener("outboxchange", () => {
    for (const call of client.outbox.filter((call) => !watched.has(call))) {
      watched.add(call);
      call.result.then((id) => keep(call.input, id), () => {});
    }
  });
  globalThis.author = client;
}

async function inTab(newTab, options) {
  let tab = await newTab();
  await tab.run(startAuthor, options);
  return {
    post: (numbers) =>
      tab.run(
        (all) => Promise.all(all.map((n) => author.enqueue("post", n))).then(() => {}),
        numbers,
      ),
    async reload() {
      tab = await tab.reload();
      await tab.run(startAuthor, options);
    },
    answers: (count) =>
      tab.run(
        ({ name, count }) =>
          Array.from({ length: count }, (_, n) => Number(localStorage.getItem(`${name} ${n}`))),
        { ...options, count },
      ),
    stop: () => tab.run(() => author.suspend()),
  };
}

function inThisProcess(folder, options) {
  const answers = [];
  const start = () => {
    startAuthor(
      options,
      sqliteStore(`${folder}/${options.name}.db`, { survivePowerLoss: false }),
      (n, id) => answers[n] = id,
    );
    return globalThis.author;
  };
  let client = start();
  return {
    post: (numbers) => Promise.all(numbers.map((n) => client.enqueue("post", n))),
    reload: () => client.suspend().then(() => client = start()),
    answers: (count) => range(count).map((n) => answers[n]),
    stop: () => client.suspend(),
  };
}

function startFollower(urls) {
  const client = createClient(urls, { credentials: "follower" });
  const follower = { rows: [], stop: () => client.close() };
  follower.done = (async () => {
    for await (const item of client.follow("notes")) {
      if (item.snapshot) follower.rows = item.snapshot;
      else follower.rows.push(item.value);
    }
  })().catch((error) => follower.error = error);
  return follower;
}

export async function keepLedger({ newTab }, { calls, rounds }) {
  using folder = tempFolder();
  await using postgres = await startPostgres();
  await using stack = new AsyncDisposableStack();
  await postgres.query("create table notes (id serial primary key, author text, n integer)");
  const random = seeded(calls), urls = range(2).map(() => `ws://127.0.0.1:${freePort()}/`);
  const start = async (url) => {
    const server = stack.use(program("tests/fixtures/notes_server.ts", [url, postgres.url]));
    await server.url();
    return server;
  };
  const servers = await Promise.all(urls.map(start));
  const replace = async (at, signal) => {
    await servers[at].kill(signal);
    servers[at] = await start(urls[at]);
  };
  const troubles = [
    () => replace(Number(random() < 0.5), "SIGKILL"),
    () => replace(0, "SIGTERM").then(() => replace(1, "SIGTERM")),
    () => postgres.restart(),
  ];
  const authors = [], followers = [];
  for (const at of range(CLIENTS)) {
    const options = { name: `author${at}`, urls: at % 2 ? urls : urls.toReversed() };
    authors.push(at < TABS ? await inTab(newTab, options) : inThisProcess(folder.path, options));
  }
  stack.defer(() => Promise.allSettled([...authors, ...followers].map((one) => one.stop())));

  const each = calls / CLIENTS, perRound = each / rounds;
  const stored = async () => (await postgres.query("select count(*)::integer from notes"))[0].count;
  for (const round of range(rounds)) {
    const numbers = range(perRound).map((at) => round * perRound + at);
    const posted = Promise.all(authors.map(async (author) => {
      await author.post(numbers);
      if (random() < 0.3) await sleep(500 * random()).then(author.reload);
    }));
    // The trouble comes in the middle of the round's calls.
    const due = (round + 0.1 + 0.5 * random()) * perRound * CLIENTS;
    await eventually(async () => await stored() >= due);
    followers.push(startFollower(urls));
    await Promise.all([posted, troubles[round % troubles.length]()]);
  }

  const answers = () => Promise.all(authors.map((author) => author.answers(each)));
  await eventually(async () => (await answers()).flat().every(Boolean));
  const rows = await postgres.query("select * from notes order by id");
  assert.equal(rows.length, calls);
  for (const [at, ids] of (await answers()).entries()) {
    const own = rows.filter(({ author }) => author === `author${at}`);
    assert.deepEqual([own.map(({ n }) => n), own.map(({ id }) => id)], [range(each), ids]);
  }
  for (const follower of followers) {
    await until(() => follower.rows.length >= calls || follower.error);
    assert.deepEqual([follower.error, follower.rows.toSorted((a, b) => a.id - b.id)], [
      undefined,
      rows,
    ]);
  }
}

/** Today's code beside that of the first release, which comes from the repository's history. */
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { fileURLToPath, pathToFileURL } from "node:url";
import { connect, serve } from "../../mod.ts";
import { BY_NAME, clusterTest } from "../support/cluster.ts";
import { ANY_PORT, range, take, test, until } from "../support/pair.ts";
import { ROOT } from "../support/programs.ts";
import { startProxy } from "../support/proxy.ts";
import { tempFolder } from "../support/runtime.ts";
import { MEETINGS } from "./meetings.ts";

const RELEASE = "19c4a22";
const cwd = fileURLToPath(ROOT);
const lacksHistory = spawnSync("git", ["cat-file", "-e", RELEASE], { cwd }).status !== 0 &&
  process.env.CI !== "true";
const unlessMissing = (define) =>
  lacksHistory ? (name) => Deno.test.ignore(name, () => {}) : define;

let loading;
const released = () => loading ??= loadRelease();

async function loadRelease() {
  using folder = tempFolder();
  const input = execFileSync("git", ["archive", RELEASE], { cwd, maxBuffer: Infinity });
  execFileSync("tar", ["-x", "-C", folder.path], { input });
  const load = (path) => import(pathToFileURL(`${folder.path}/${path}`).href);
  return { ...await load("mod.ts"), ...await load("store/valkey.ts") };
}

for (const old of ["client", "server"]) {
  for (const url of [ANY_PORT, "ws://127.0.0.1:0/"]) {
    const title = `a ${old} of the first release meets today's code over ${url.split(":")[0]}`;
    for (const [name, meet] of Object.entries(MEETINGS)) {
      unlessMissing(test)(`${title}: ${name}`, async () => {
        const first = await released();
        const library = old === "client" ? { ...first, serve } : { ...first, connect };
        await meetOn(library, url, meet);
      });
    }
  }
}

async function meetOn({ connect, serve }, url, { options, cutAfterBytes, run }) {
  const [errors, clients] = [[], []];
  const shared = { ...options, onError: (error) => errors.push(error), onLost() {} };
  const server = await serve(url, { ...shared, onSession() {}, onCallError() {} });
  const proxy = startProxy(server.url, { cutAfterBytes });
  async function join() {
    const client = await connect(proxy.url, shared);
    clients.push(client);
    return { client, peer: [...server.sessions].find(({ id }) => id === client.id) };
  }
  try {
    await run({ ...await join(), server, proxy, join });
    assert.deepEqual(errors, []);
  } finally {
    for (const client of clients) client.abort();
    await proxy[Symbol.asyncDispose]();
    await Promise.all(clients.map((client) => client.close().catch(() => {})));
    await server.shutdown({ timeoutMs: 0 });
  }
}

unlessMissing(test)(
  "a server of the first release tells a follower that it is too old",
  async () => {
    let runs = 0;
    async function* read() {
      yield ++runs;
    }
    await using server = await (await released()).serve(ANY_PORT, { methods: { read } });
    await using client = await connect(server.url);
    await assert.rejects(client.follow("read").next(), {
      name: "RemoteError",
      code: "unsupported",
    });
    assert.deepEqual(await Array.fromAsync(client.stream("read")), [1]);
  },
);

unlessMissing(clusterTest)(
  "a server of the first release and today's share one Valkey",
  async ({ at, valkey, start }) => {
    const first = await released();
    const onSession = (session) => session.server.group("room").add(session);
    await using old = await first.serve(ANY_PORT, {
      store: await first.valkeyStore(valkey.url),
      authenticate: BY_NAME.authenticate,
      onSession,
      onLost: (error) => error.discard(),
      onError: (error) => at.errors.push(error),
    });
    const today = await start({ ...BY_NAME, onSession, onLost: (error) => error.discard() });
    const client = await at.connect({ credentials: "ada" });
    const moveTo = async (server) => {
      at.route(server.url);
      client.reconnect();
      await until(() => [...server.sessions].some(({ state }) => state === "connected"));
    };
    await today.group("room").add(await today.next());
    await today.feed("f").append("kept");
    const mail = [];
    for (const round of range(3)) {
      await today.user("ada").send(2 * round);
      mail.push(...await take(client, 1));
      await moveTo(old);
      // It waits in the mailbox while a server that knows of none has the session.
      await today.user("ada").send(2 * round + 1);
      await today.group("room").send("new", { channel: "news" });
      await old.group("room").send("old", { channel: "news" });
      assert.deepEqual(await take(client.channel("news"), 2), ["new", "old"]);
      await moveTo(today);
      mail.push(...await take(client, 1));
    }
    assert.deepEqual(mail, range(6));
    assert.equal((await take(today.feed("f").read(), 1))[0].value, "kept");

    await moveTo(old);
    await until(() => today.sessions.size === 0);
    assert.equal(await today.abortSession(client.id, "go away"), 1);
    assert.match((await client.closed).message, /go away/);
    assert.deepEqual(at.errors, []);
  },
);

/**
 * A server that prints what its sessions and deliveries take. With a URL, it is the clients.
 * Their clocks are held short of the first heartbeat, so no acknowledgement races a count.
 */
import { readFileSync } from "node:fs";
import { writeHeapSnapshot } from "node:v8";
import { HeldClock } from "../../bench/stages/wire.ts";
import { MAX_ACK_DELAY_MS } from "../../limits.ts";
import { range, until } from "../support/pair.ts";
import { program } from "../support/programs.ts";
import { tempFolder } from "../support/runtime.ts";
import { endOfTurn, libraryOn } from "../support/steady_clock.ts";

const MEMBERS = 200;
const BROADCASTS = 40;
const clock = new HeldClock();
const { connect, serve } = libraryOn(clock);

if (Deno.args.length > 0) await beClients(...Deno.args);
else await count();

async function beClients(url, makesCall) {
  let deliveries = 0;
  const read = async (session) => {
    for await (const id of session) {
      if (++deliveries % MEMBERS === 0) console.log(`all have ${id}.`);
    }
  };
  for (const _ of range(MEMBERS)) {
    const session = await connect(url, {});
    session.closed.then(() => Deno.exit());
    read(session).catch(() => {});
    if (makesCall) await session.call("hello");
    await session.send("ready");
  }
  clock.advance(MAX_ACK_DELAY_MS);
}

/** What is alive after a full collection, apart from compiled code and the like. */
function census() {
  using folder = tempFolder();
  const text = readFileSync(writeHeapSnapshot(`${folder.path}/heap`), "utf8");
  const { snapshot: { meta }, nodes, strings } = JSON.parse(text);
  const counts = { objects: 0, promises: 0 };
  for (let at = 0; at < nodes.length; at += meta.node_fields.length) {
    const type = meta.node_types[0][nodes[at]];
    if (type === "object" || type === "closure") counts.objects++;
    if (type === "object" && strings[nodes[at + 1]] === "Promise") counts.promises++;
  }
  return counts;
}

async function growth(times, work) {
  const before = census();
  await work();
  const { objects, promises } = census();
  return {
    objects: (objects - before.objects) / times,
    promises: (promises - before.promises) / times,
  };
}

async function count() {
  let ready = 0, sent = 0;
  const children = [];
  const server = await serve("ws://127.0.0.1:0", {
    methods: { hello: () => "hello" },
    async onSession(session) {
      group.add(session);
      for await (const _ of session) ready++;
    },
  });
  const group = server.group("all");
  const addMembers = async (...args) => {
    children.push(program("tests/load/census.ts", [server.url, ...args]));
    await until(() => ready === children.length * MEMBERS);
    await until(() => [...server.sessions].every(({ stats }) => stats.bufferedBytes === 0));
    clock.advance(MAX_ACK_DELAY_MS);
  };
  /** Each arrives before the next is sent, so that no two share a write. */
  const broadcast = async (times = BROADCASTS) => {
    for (const _ of range(times)) {
      await group.send(++sent);
      for (const child of children) await child.sees(new RegExp(`all have ${sent}\\.`));
      await endOfTurn();
    }
  };

  await addMembers("call");
  const session = await growth(MEMBERS, addMembers);
  const afterCall = await growth(MEMBERS, () => addMembers("call"));
  await broadcast();
  const delivery = await growth(BROADCASTS * ready, broadcast);
  const allWait = [...server.sessions].every(({ stats }) => stats.bufferedBytes > 0);
  let made = 0;
  // How many Deno makes for a write depends on whether the write has to wait.
  Deno[Deno.internal].core.setPromiseHooks(() => new Error().stack.includes("deno_net") || made++);
  await broadcast(4);
  const promisesMade = made / (4 * ready);
  console.log(JSON.stringify({ session, afterCall, delivery, allWait, promisesMade }));
  await Promise.all(children.map((child) => child.kill("SIGKILL")));
  Deno.exit();
}

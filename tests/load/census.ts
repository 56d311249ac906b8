/** A server that prints what its sessions and deliveries take. With a URL, it is the clients. */
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { writeHeapSnapshot } from "node:v8";
import { connect, serve } from "../../mod.ts";
import { range, sleep, until } from "../support/pair.ts";
import { tempFolder } from "../support/runtime.ts";

const MEMBERS = 200;
const BROADCASTS = 40;
/** No heartbeat falls in the count. */
const QUIET = { heartbeatMs: 600_000 };

if (Deno.args.length > 0) await beClients(...Deno.args);
else await count();

async function beClients(url, makesCall) {
  for (const _ of range(MEMBERS)) {
    const session = await connect(url, QUIET);
    session.closed.then(() => Deno.exit());
    Array.fromAsync(session).catch(() => {});
    if (makesCall) await session.call("hello");
    await session.send("ready");
  }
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
  let ready = 0;
  const children = [];
  const server = await serve("ws://127.0.0.1:0", {
    ...QUIET,
    methods: { hello: () => "hello" },
    async onSession(session) {
      group.add(session);
      for await (const _ of session) ready++;
    },
  });
  const group = server.group("all");
  const addMembers = async (...args) => {
    const command = ["run", "-A", "--no-check", import.meta.url, server.url, ...args];
    children.push(spawn(Deno.execPath(), command, { stdio: "inherit" }));
    await until(() => ready === children.length * MEMBERS);
    await until(() => [...server.sessions].every(({ stats }) => stats.bufferedBytes === 0));
  };
  const broadcast = async () => {
    for (const id of range(BROADCASTS)) {
      await group.send(id);
      await sleep(1);
    }
  };

  await addMembers("call");
  const session = await growth(MEMBERS, addMembers);
  const afterCall = await growth(MEMBERS, () => addMembers("call"));
  await broadcast();
  const delivery = await growth(BROADCASTS * ready, broadcast);
  await Promise.all([...server.sessions].map((session) => session.flush()));
  let made = 0;
  Deno[Deno.internal].core.setPromiseHooks(() => made++);
  await broadcast();
  const promisesMade = made / (BROADCASTS * ready);
  console.log(JSON.stringify({ session, afterCall, delivery, promisesMade }));
  for (const child of children) child.kill();
  Deno.exit();
}

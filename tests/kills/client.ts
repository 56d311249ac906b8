/**
 * A stored client to kill. It sends numbers until its stdin ends, and logs all that comes back. Any
 * input makes it kill itself at the worst moment: just as a send has resolved.
 */
import { createClient } from "../../mod.ts";
import { sqliteStore } from "../../store/sqlite.ts";
import { appendLine, readLines } from "./log.ts";

/** How far its numbers run ahead of their echoes. */
const AHEAD = 20;

const { urls, folder } = JSON.parse(process.argv[2]);
const log = (name, ...fields) => appendLine(`${folder}/${name}`, ...fields);
const after = readLines(`${folder}/followed`).at(-1)?.[1];
let isSending = true;
let isDoomed = false;
process.stdin.on("data", () => isDoomed = true).on("end", () => isSending = false);
for (const name of ["echoed", "mailed"]) log(name, "start");

const linked = Promise.withResolvers();
const client = createClient(urls, {
  store: sqliteStore(`${folder}/client.db`),
  credentials: "ada",
  onSession: linked.resolve,
});
const session = await linked.promise;
let echoed = Promise.withResolvers();

async function send() {
  while (isSending) {
    if (session.sentCount - session.receivedCount < AHEAD) {
      const number = session.sentCount;
      await client.send(number);
      log("accepted", number);
      if (isDoomed) process.kill(process.pid, "SIGKILL");
    } else await (echoed = Promise.withResolvers()).promise;
  }
  console.log(`sent ${session.sentCount}`);
}

async function readEchoes() {
  for await (const number of client.messages()) {
    log("echoed", number, session.receivedCount);
    echoed.resolve();
  }
}

async function readMail() {
  for await (const number of client.messages({ channel: "mail" })) log("mailed", number);
}

async function follow() {
  for await (const { value, cursor } of client.follow("read", undefined, { after })) {
    log("followed", value, cursor);
  }
}

await Promise.all([send(), readEchoes(), readMail(), follow()]);

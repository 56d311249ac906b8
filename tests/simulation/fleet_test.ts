import { Disk, DiskFullError } from "./disk.ts";
import { GroupLogs } from "./group_logs.ts";
import { Network } from "./network.ts";
import { catcherOf } from "./planted.ts";
import { checkCounts } from "./simulate.ts";

/** Of fleets. `deno task simulate` runs 3,000 of them. */
const SEEDS = Array.from(
  { length: 250 },
  (_, index) => 10 * Math.floor(index / 3) + 2 * (index % 3) + 1,
);

/** About a third of what these seeds give, so that a change of timing does not matter. */
const LEAST_COUNTS = {
  "fleet of one server": 10,
  "fleet of one stored server": 10,
  "fleet of two servers": 10,
  "fleet of two servers, a store each": 10,
  "fleet of two servers, one store": 25,
  "broadcast delivered": 1_500,
  "broadcast handed back": 800,
  "broadcast to an offline member": 200,
  "broadcast to an offline stored member": 600,
  "broadcast across servers": 500,
  "member leaving": 40,
  "member fell behind": 5,
  "session replaced": 50,
  "call lost, unknown": 10,
  "dial with no route": 500,
  "server unreachable": 40,
  "authenticate threw": 50,
  "session moved": 70,
  "session back from a store": 150,
  "key taken over": 40,
  "key adopted after its lease": 10,
  "old owner fenced off": 5,
  "server cut off from the store": 15,
  "shutdown in the storm, graceful": 30,
  "shutdown in the storm, hurried": 15,
  "shutdown in the storm, by signal": 15,
  "server crash": 50,
  "client crash": 90,
  "client suspend": 20,
  "commit refused": 150,
  "repeat from a store": 60,
  "lost as aborted": 120,
  "lost as closed-by-peer": 20,
  "lost as expired": 90,
  "lost as unknown-session": 30,
};

const catches = catcherOf(SEEDS);

Deno.test("the guarantees hold in fleets, through every kind of event", () =>
  checkCounts(SEEDS, LEAST_COUNTS));

// Two writers can damage a session in many ways, so any failure on a shared store counts.
catches("a store that lets an old owner commit", Disk, "checkFence", function (checkFence, owner) {
  if (!owner.ousted) checkFence(owner);
}, /two servers, one store/);

catches("a refused commit that nobody hears of", Disk, "commit", function (commit, owner, change) {
  try {
    commit(owner, change);
  } catch (error) {
    if (!(error instanceof DiskFullError)) throw error;
    this.apply(owner.key, change);
  }
}, /nobody was told/);

catches("a store that cannot find a session", Disk, "peek", () => {}, /no cause.*unknown-session/);

catches("a store that forgets how far a reader got", Disk, "apply", function (apply, key, change) {
  const records = change.records.filter(([name]) => name !== "in:0");
  const remove = change.remove.filter(({ log }) => log !== "in:0");
  const isNew = !this.peek(key, "in:0");
  apply(
    key,
    isNew || change.append.some(({ log }) => log === "in:0")
      ? change
      : { ...change, records, remove },
  );
}, /repeated with no crash/);

catches("a store that forgets a group's members", Disk, "apply", (apply, key, change) => {
  apply(key, { ...change, records: change.records.filter(([name]) => !name.startsWith("group:")) });
}, /waiting for the broadcasts to|broadcast \d+ .* silently lost/);

catches("a store that keeps a server's ended sessions", Disk, "erase", (erase, owner) => {
  if (!owner.key.startsWith("session/")) erase(owner);
}, /waiting for the stores to empty/);

catches(
  "a group's log that skips a broadcast",
  GroupLogs,
  "publish",
  function (publish, name, sent) {
    const skips = sent.bytes.length % 16 === 0;
    return publish(name, skips ? { ...sent, except: this.members(name) } : sent);
  },
  /broadcast \d+ .* silently lost/,
);

catches("a broadcast that is published twice", GroupLogs, "publish", (publish, name, sent) => {
  publish(name, sent);
  return publish(name, sent);
}, /broadcast \d+ .* repeated or reordered/);

catches("a broadcast that ignores its exceptions", GroupLogs, "publish", (publish, name, sent) => {
  return publish(name, { ...sent, except: [] });
}, /not for/);

catches("a broadcast that miscounts its members", GroupLogs, "publish", (publish, name, sent) => {
  return publish(name, sent) - 1;
}, /counted -?\d+ members/);

catches("a group that keeps an ended member", GroupLogs, "leave", () => {}, /keeps a member/);

catches("a host that never comes back", Network, "rejoin", () => {}, /waiting for a .*stuck/);

import { LocalFeeds } from "../../store/logs/local_feeds.ts";
import { LocalMailboxes } from "../../store/logs/local_mailboxes.ts";
import { Disk } from "./disk.ts";
import { catcherOf } from "./planted.ts";
import { checkCounts } from "./simulate.ts";

/** Of feeds and mailboxes. `deno task simulate` runs 1,000 of them. */
const SEEDS = Array.from({ length: 60 }, (_, index) => 10 * index + 9);

/** About a third of what these seeds give. */
const LEAST_COUNTS = {
  "logs of one server": 4,
  "logs of one stored server": 4,
  "logs of two servers, one store": 10,
  "feed item followed": 3_000,
  "follower fell off the end": 5,
  "letter taken": 1_000,
  "letter taken again, by another session": 500,
  "letter reported": 100,
  "key taken over": 10,
  "server crash": 15,
  "deploy": 15,
  "session ended by its client": 50,
};

Deno.test("feeds and mailboxes keep their promises through every kind of event", () =>
  checkCounts(SEEDS, LEAST_COUNTS));

const catches = catcherOf(SEEDS);

catches("an append that is stored twice", LocalFeeds, "write", async (write, name, change) => {
  await write(name, change);
  return write(name, change);
}, /an append was repeated/);

catches("a feed that hides a gap", LocalFeeds, "read", async (read, name, start, maxBytes) => {
  const page = await read(name, start, maxBytes);
  return page.after ? page : read(name, Infinity, maxBytes);
}, /a follower has a gap/);

catches("a mailbox that skips a letter", LocalMailboxes, "read", async (read, ...args) => {
  const page = await read(...args);
  return { ...page, letters: page.letters.filter(({ number }) => number % 7 !== 0) };
}, /a letter was skipped/);

catches(
  "a mailbox that keeps an ended member",
  LocalMailboxes,
  "update",
  (update, user, change, limits) => {
    return update(user, { ...change, left: [] }, limits);
  },
  /waiting for the store to empty/,
);

catches("a store that forgets a place in a mailbox", Disk, "apply", (apply, key, change) => {
  apply(key, { ...change, records: change.records.filter(([name]) => name !== "mailbox") });
}, /letter \d+ was repeated/);

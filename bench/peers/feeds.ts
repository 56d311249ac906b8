/** Feeds and presence, each beside the nearest thing that does less. */
import { setTimeout as sleep } from "node:timers/promises";
import { type Duel, measureDuels } from "../harness/duel.ts";
import { type Entrant, Lane, race, type Sample } from "../harness/race.ts";
import { type Section, selected, type Settings } from "../harness/settings.ts";
import { summarize, summarizeRatios } from "../harness/statistics.ts";
import { LOOPBACK } from "../harness/workloads.ts";
import { figure, judge, ratio, table, withSpread } from "../report/format.ts";
import type * as Feeds from "../roles/feeds.ts";
import { JETSTREAM, programVersion } from "./contenders.ts";
import { startNatsServer } from "./nats_server.ts";

const FEEDS = new URL("../roles/feeds.ts", import.meta.url);
const JETSTREAM_APPENDS = new URL("drivers/jetstream_appends.ts", import.meta.url);
const IN_FLIGHT = 1000;
const WATCHERS = 100;
const LARGE_BYTES = 10_000;
const MiB = 2 ** 20;

/** A short run does a fiftieth of the work. */
const scaled = ({ settings }: Lane, count: number): number => settings.short ? count / 50 : count;

async function startPair(lane: Lane, onSqlite: boolean) {
  const server = lane.spawn<typeof Feeds>("server", FEEDS);
  const clients = lane.spawn<typeof Feeds>("clients", FEEDS);
  const url = await server.call("listen", LOOPBACK, onSqlite ? lane.folder() : undefined);
  return { server, clients, url };
}

function live(name: string, burst: number, onSqlite: boolean): Duel {
  const entrant = (name: string, way: Feeds.Way): Entrant => ({
    name,
    async start(lane) {
      const { server, clients, url } = await startPair(lane, onSqlite);
      const readers = scaled(lane, 1000);
      await clients.call("addReaders", url, way, readers);
      let total = 0;
      return async (ms) => {
        const [before, start] = [total, performance.now()];
        do {
          total += readers * burst;
          await Promise.all([clients.call("delivered", total), server.call("send", way, burst)]);
        } while (performance.now() - start < ms);
        return { perSecond: (total - before) / (performance.now() - start) * 1000 };
      };
    },
  });
  return {
    name,
    metric: ["perSecond", "deliveries/s"],
    holdfast: entrant("A feed", "feed"),
    baseline: entrant("A group", "group"),
    target: { atLeast: 0.7 },
  };
}

function catchingUp(name: string, feed: string | null, onSqlite: boolean): Entrant {
  return {
    name,
    async start(lane) {
      const { server, clients, url } = await startPair(lane, onSqlite);
      const count = scaled(lane, 500_000);
      if (feed) await server.call("fill", feed, "object", count);
      await clients.call("dial", url);
      return () => clients.call("catchUp", feed, "object", count);
    },
  };
}

const APPENDS: Duel = {
  name: "Appends to SQLite, 1,000 in flight",
  metric: ["perSecond", "messages/s"],
  holdfast: {
    name: "A feed",
    async start(lane) {
      const { server } = await startPair(lane, true);
      return (ms) => server.call("append", "log", ms, IN_FLIGHT);
    },
  },
  baseline: {
    name: "JetStream",
    async start(lane) {
      type Role = { dial(url: string): void; append(ms: number, inFlight: number): Sample };
      const { url } = await startNatsServer(lane);
      const client = lane.spawn<Role>("client", JETSTREAM_APPENDS, JETSTREAM.command);
      await client.call("dial", url);
      return (ms) => client.call("append", ms, IN_FLIGHT);
    },
  },
  target: { atLeast: 10 },
};

const DUELS: Duel[] = [
  live("1,000 live readers, one message at a time", 1, false),
  live("1,000 live readers, 100 messages at a time", 100, false),
  live("The same on SQLite", 100, true),
  {
    name: "One reader catching up from SQLite",
    metric: ["perSecond", "messages/s"],
    holdfast: catchingUp("A feed", "log", true),
    baseline: catchingUp("A stream, with no store", null, false),
    target: { atLeast: 0.5 },
  },
  APPENDS,
];

/** One server, with a feed of 1 GB, takes turns with and without a reader that has stalled on it. */
async function measureStall(settings: Settings): Promise<string[]> {
  await using lane = new Lane("A stalled reader", settings);
  const { server, clients, url } = await startPair(lane, true);
  const idler = lane.spawn<typeof Feeds>("stalled reader", FEEDS);
  const count = scaled(lane, 1e9 / LARGE_BYTES);
  await server.call("fill", "large", LARGE_BYTES, count);
  await Promise.all([clients, idler].map((client) => client.call("dial", url)));
  const memory = () => Promise.all([server, idler].map((side) => side.call("liveBytes")));
  const before = await memory();
  await idler.call("stall", "large");
  await sleep(2 * settings.runMs);
  const grown = (await memory()).map((bytes, side) => (bytes - before[side]) / MiB);
  judge("MiB for a stalled reader", grown[0] + grown[1], { atMost: 8 });
  const duel = (name: string, run: (ms: number) => Promise<Sample>): Duel => {
    const entrant = (name: string, feed: string | null): Entrant => ({
      name,
      start: () => Promise.resolve((ms) => idler.call("stall", feed).then(() => run(ms))),
    });
    return {
      name,
      metric: ["perSecond", "messages/s"],
      holdfast: entrant("Beside it", "large"),
      baseline: entrant("With none", null),
      target: { atLeast: 0.9 },
    };
  };
  const rates = await measureDuels([
    duel(
      "Another reader, beside a stalled one",
      () => clients.call("catchUp", "large", LARGE_BYTES, count / 10),
    ),
    duel(
      "The writer, beside a stalled reader",
      (ms) => server.call("append", "large", ms, IN_FLIGHT),
    ),
  ], settings);
  const [onServer, onClient] = grown.map(figure);
  return [
    rates,
    `The stalled reader took ${onServer} MiB on the server, and ${onClient} MiB on its client.`,
  ];
}

function joining(users: number): Entrant {
  return {
    name: `${figure(users)} users`,
    async start(lane) {
      const { server, clients, url } = await startPair(lane, false);
      const count = scaled(lane, users);
      await lane.spawn<typeof Feeds>("users", FEEDS).call("addUsers", url, count);
      await clients.call("addWatchers", url, WATCHERS);
      const changes = count * WATCHERS;
      let total = 0;
      const moveAll = async (how: "add" | "delete") => {
        await server.call("move", how);
        return await clients.call("delivered", total += changes);
      };
      return async () => {
        const [before, start] = [await clients.call("delivered", total), performance.now()];
        const bytes = (await moveAll("add") - before) / changes;
        const microseconds = (performance.now() - start) * 1000 / changes;
        await moveAll("delete");
        return { bytes, microseconds };
      };
    },
  };
}

async function measurePresence(settings: Settings): Promise<string> {
  const runs = Math.min(3, settings.runs);
  const samples = await race("Presence", [joining(10_000), joining(2_500)], { ...settings, runs });
  const rows = [["microseconds", "Time, µs"], ["bytes", "Bytes"]].map(([metric, name]) => {
    const [many, few] = samples.map((runs) => runs.map((sample) => sample[metric]));
    const growth = summarizeRatios(many, few);
    // It would be 4 if the cost grew with the square of the members.
    judge(name, growth.median, { atMost: 1.5 });
    return [
      name,
      withSpread(summarize(many)),
      withSpread(summarize(few)),
      withSpread(growth, ratio),
    ];
  });
  return table(["For each join and watcher", "10,000 users", "2,500 users", "Ratio"], rows);
}

const STALL = { name: "A stalled reader" };
const PRESENCE = { name: "Presence" };

export const FEEDS_SECTION: Section = {
  region: "feeds",
  runMs: 1000,
  rows: [...DUELS, STALL, PRESENCE],
  async measure(settings) {
    const duels = selected(DUELS, settings)
      .filter((duel) => duel !== APPENDS || programVersion(JETSTREAM.program!));
    const blocks = duels.length > 0 ? [await measureDuels(duels, settings)] : [];
    if (selected([STALL], settings).length > 0) blocks.push(...await measureStall(settings));
    if (selected([PRESENCE], settings).length > 0) blocks.push(await measurePresence(settings));
    return blocks;
  },
};

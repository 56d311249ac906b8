/** `deno task bench:postgres`: the Postgres store against using the same Postgres directly. */
import { setTimeout as sleep } from "node:timers/promises";
import { type Postgres, startPostgres } from "../tests/support/postgres.ts";
import { Child, denoCommand } from "./harness/child.ts";
import { runCommand, selected, type Settings } from "./harness/settings.ts";
import { summarize, summarizeRatios } from "./harness/statistics.ts";
import { figure, judge, ratio, table, type Target, withSpread } from "./report/format.ts";
import type * as Role from "./roles/postgres.ts";

/** A fresh Postgres, a server on it at `url`, and a process for clients. */
interface Stage {
  postgres: Postgres;
  server: Child<typeof Role>;
  other: Child<typeof Role>;
  url: string;
  settings: Settings;
}

interface Row {
  name: string;
  /** Resolves to the cells after the name. */
  measure(stage: Stage, name: string): Promise<string[]>;
}

const POSTGRES = { fsync: "on", shared_buffers: "128MB", autovacuum_naptime: "5s" };
const TABLES_SIZE = `select sum(pg_total_relation_size(oid))::float / 1e6 as megabytes from pg_class
  where relnamespace = 'holdfast'::regnamespace and relkind = 'r'`;

/** The two take turns, after one run of each that does not count. */
function duel(
  name: string,
  holdfast: (stage: Stage, ms: number) => Promise<number>,
  isExplicit: boolean,
  target?: Target,
): Row {
  return {
    name,
    async measure(stage) {
      const { runs, runMs } = stage.settings, own = [], direct = [];
      for (let run = 0; run <= runs; run++) {
        own.push(await holdfast(stage, runMs));
        direct.push(
          await stage.other.call("insertDirectly", stage.postgres.url, runMs, isExplicit),
        );
      }
      const ratios = summarizeRatios(own.slice(1), direct.slice(1));
      if (target) judge(name, ratios.median, target);
      const rates = [own, direct].map((all) => `${withSpread(summarize(all.slice(1)))} a second`);
      return [...rates, withSpread(ratios, ratio)];
    },
  };
}

const ROWS: Row[] = [
  duel(
    "Queued calls from 50 clients, each an insert in `once`",
    ({ other, url }, ms) => other.call("enqueue", url, ms),
    true,
    { atLeast: 0.5 },
  ),
  duel("Messages, 1,000 in flight", ({ other, url }, ms) => other.call("send", url, ms), false, {
    atLeast: 10,
  }),
  duel(
    "Appends to one feed, 1,000 in flight",
    ({ server }, ms) => server.call("append", 1, ms),
    false,
    { atLeast: 10 },
  ),
  duel(
    "Appends to 100 feeds, 1,000 in flight",
    ({ server }, ms) => server.call("append", 100, ms),
    false,
  ),
  {
    name: "From a commit to a follower on another server",
    async measure({ other, postgres, url, settings }, name) {
      const delays = summarize(
        await other.call("timeCommits", postgres.url, url, settings.short ? 2 : 50),
      );
      judge(name, delays.median, { atMost: 25 });
      return [`${withSpread(delays)} ms`, "", ""];
    },
  },
  {
    name: "An idle server with 1,000 sessions and followed feeds",
    async measure({ server, other, url, settings: { short } }, name) {
      const [sessions, ms] = short ? [10, 100] : [1_000, 15_000];
      await server.call("makeFeeds", sessions);
      await other.call("openIdle", url, sessions);
      await sleep(ms / 5);
      const rate = await server.call("countQueries", ms);
      judge(name, rate, { atMost: 20 });
      return [`${figure(rate)} queries a second`, "", ""];
    },
  },
  {
    name: "A million messages",
    async measure({ postgres, other, url, settings: { short } }, name) {
      const size = async (): Promise<number> => (await postgres.query(TABLES_SIZE))[0].megabytes;
      const before = await size();
      const rates = await other.call("sendMany", url, short ? 1e4 : 1e6);
      const atEnd = await size();
      await sleep(short ? 0 : 20_000);
      const sizes = [before, atEnd, await size()].map(figure);
      const kept = summarize(rates.slice(-3)).median / summarize(rates.slice(1, 4)).median;
      judge(name, kept, { atLeast: 0.9 });
      return [
        `Tables of ${sizes[0]} MB before, ${sizes[1]} at the end and ${sizes[2]} after 20 s`,
        "",
        `${ratio(kept)} of the early rate`,
      ];
    },
  },
];

async function measure({ name, measure }: Row, settings: Settings): Promise<string[]> {
  const command = denoCommand(new URL("roles/postgres.ts", import.meta.url));
  await using postgres = await startPostgres(POSTGRES);
  await postgres.query("create table notes (id bigserial primary key, text text)");
  await using server = new Child<typeof Role>("server", command);
  await using other = new Child<typeof Role>("clients", command);
  const url = await server.call("listen", postgres.url);
  return [name, ...await measure({ postgres, server, other, url, settings }, name)];
}

await runCommand({
  region: "postgres",
  runMs: 2000,
  rows: ROWS,
  async measure(settings) {
    const lines = [];
    for (const row of selected(ROWS, settings)) lines.push(await measure(row, settings));
    return [table(["Work", "Holdfast", "Directly with `pg`", "Ratio"], lines)];
  },
});

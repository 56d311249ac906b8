/** Loads the rows that excerpts want. */
import type { Loaded, Wanted } from "./excerpt.ts";
import { bytea, type Call, columnsOf, textOf } from "./queries.ts";

type Row = [kind: string, slot: number, label: Uint8Array, number: number, body: Uint8Array];

export interface Locked {
  transactionId: string;
  /** For each log, its ID if it was locked. */
  ids: (number | undefined)[];
  loaded: Loaded[];
}

export async function loadLogs(call: Call, logs: Wanted[]): Promise<Loaded[]> {
  const records = logs.flatMap(({ records }, at) => [...records].map((n) => [at + 1, bytea(n)]));
  const pages = logs.flatMap(({ pages }, at) =>
    pages.map(({ log, from, rows, bytes }) => [at + 1, bytea(log), from, rows, bytes])
  );
  const args = [...headsOf(logs), ...columnsOf(records, 2), ...columnsOf(pages, 5)];
  return readRows(logs, await call<Row>("load", ...args));
}

/** Locks logs until the transaction ends, and loads their first records. */
export async function lockLogs(call: Call, logs: Wanted[], waits: boolean): Promise<Locked> {
  const rows = await call<Row>("lock_logs", waits, ...headsOf(logs));
  const ids: Locked["ids"] = [];
  for (const [kind, slot, , id] of rows) if (kind === "locked") ids[slot - 1] = id;
  const transactionId = rows.find(([kind]) => kind === "now")![4];
  return {
    transactionId: transactionId && textOf(transactionId),
    ids,
    loaded: readRows(logs, rows),
  };
}

function headsOf(logs: Wanted[]): unknown[][] {
  return columnsOf(logs.map(({ name, recordLimit }) => [bytea(name), recordLimit]), 2);
}

function readRows(logs: Wanted[], rows: Row[]): Loaded[] {
  const [, , stamp, micros] = rows.find(([kind]) => kind === "now")!;
  const all = logs.map(({ records, pages }): Loaded => ({
    micros,
    stamp: textOf(stamp),
    records: new Map(Array.from(records, (name) => [name, undefined])),
    hasAllRecords: true,
    pages: pages.map(({ log, from }) => ({ log, from, to: Infinity, entries: [] })),
    pending: [],
    lastPending: null,
  }));
  const pages = all.flatMap(({ pages }) => pages);
  const counts = logs.map(() => 0);
  for (const [kind, slot, label, number, body] of rows) {
    const at = slot - 1, loaded = all[at];
    if (kind === "record" && ++counts[at] === logs[at].recordLimit) loaded.hasAllRecords = false;
    if (kind === "record" || kind === "named") loaded.records.set(textOf(label), body);
    else if (kind === "entry" && body) pages[at].entries.push({ offset: number, bytes: body });
    else if (kind === "entry") pages[at].to = number;
    else if (kind === "last-pending") loaded.lastPending = number;
    else if (kind === "pending") {
      const [id, stamp] = textOf(label).split(" ");
      loaded.pending.push({ id: Number(id), micros: number, stamp, json: textOf(body) });
    }
  }
  return all;
}

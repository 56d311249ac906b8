/** Small pieces that the desk's views share. */
// @ts-types="npm:@types/react@^19.0.0"
import { type ReactNode, useState, useSyncExternalStore } from "npm:react@^19.0.0";
import type { Client, FeedItem, FeedSnapshot, QueuedCall } from "../../../mod.ts";
import type { Reducer } from "../../../react.ts";
import type { Desk } from "../server.ts";

export type DeskClient = Client<Desk>;

/** A snapshot replaces all the rows, and a message adds or replaces one. */
export function rowsById<Row extends { id: unknown }>(): Reducer<
  ReadonlyMap<Row["id"], Row>,
  FeedItem<Row> | FeedSnapshot<Row[]>
> {
  return {
    initial: new Map(),
    reduce: (rows, item) =>
      "snapshot" in item
        ? new Map(item.snapshot.map((row) => [row.id, row]))
        : new Map(rows).set(item.value.id, item.value),
  };
}

/** Text that this tab keeps through a reload. */
export function useTabText(key: string): [string, (text: string) => void] {
  const [text, setText] = useState(sessionStorage.getItem(key) ?? "");
  return [text, (text) => (sessionStorage.setItem(key, text), setText(text))];
}

function watchHash(listener: () => void): () => void {
  addEventListener("hashchange", listener);
  return () => removeEventListener("hashchange", listener);
}

/** The ticket that the address names, or 0. */
export function useOpenTicket(): number {
  return useSyncExternalStore(watchHash, () => Number(location.hash.slice(1)) || 0);
}

export function Avatar({ name }: { name: string }): ReactNode {
  const hue = [...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)!) % 360, 0);
  return (
    <span
      className="avatar"
      role="img"
      aria-label={name}
      title={name}
      style={{ background: `oklch(0.5 0.12 ${hue})` }}
    >
      {[...name][0].toUpperCase()}
    </span>
  );
}

export function Time({ at }: { at: Date }): ReactNode {
  const isToday = at.toDateString() === new Date().toDateString();
  const text = at.toLocaleString(
    [],
    isToday ? { timeStyle: "short" } : { month: "short", day: "numeric" },
  );
  return <time dateTime={at.toISOString()}>{text}</time>;
}

/** How a queued call stands, and what can be done if it has failed. */
export function Unsent({ call }: { call: QueuedCall }): ReactNode {
  if (call.state !== "failed") return <p className="unsent">Waiting to be sent</p>;
  return (
    <p className="unsent failed" role="alert">
      <span>Not sent. {call.error?.message}</span>
      <button type="button" onClick={call.retry}>Try again</button>
      <button type="button" onClick={call.discard}>Discard</button>
    </p>
  );
}

export function Problem({ error }: { error: Error | undefined }): ReactNode {
  return error && <p className="problem" role="alert">{error.message}</p>;
}

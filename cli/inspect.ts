/** `holdfast inspect`: lists the sessions in a store. */
import { inspectStore, type StoredSession } from "../store/sqlite.ts";
import type { Command } from "./arguments.ts";
import { formatBytes, formatCount, formatDuration } from "./format.ts";
import { escape, print } from "./terminal.ts";

const COLUMNS: Record<string, (session: StoredSession) => string> = {
  SESSION: ({ id }) => id,
  SIDE: ({ side, name }) => name === undefined ? side : `${side} "${name}"`,
  STATE: ({ state }) => state,
  AGE: ({ createdAt }) => since(createdAt),
  OFFLINE: ({ linkLostAt }) => linkLostAt ? since(linkLostAt) : "-",
  UNACKNOWLEDGED: ({ unacknowledged }) => formatCount(unacknowledged),
  UNREAD: ({ unread }) => formatCount(unread),
  BACKLOG: ({ backlogBytes }) => formatBytes(backlogBytes),
  GROUPS: ({ groups }) => groups.join(", ") || "-",
};

export function inspectCommand({ file, flags }: Command): void {
  const sessions = inspectStore(file!);
  // The escapes that `print` adds mean the same characters in JSON.
  if (flags.json) return JSON.stringify(sessions, null, 2).split("\n").forEach(print);
  if (sessions.length === 0) return print("no sessions");
  const columns = Object.entries(COLUMNS).map(([title, cell]) => {
    const cells = [title, ...sessions.map((session) => escape(cell(session)))];
    const width = cells.reduce((widest, { length }) => Math.max(widest, length), 0);
    return cells.map((text) => text.padEnd(width));
  });
  for (const row of columns[0].keys()) {
    print(columns.map((cells) => cells[row]).join("  ").trimEnd());
  }
}

function since(date: Date): string {
  return formatDuration(Date.now() - date.getTime());
}

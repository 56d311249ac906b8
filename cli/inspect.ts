/** `holdfast inspect`: lists the sessions in a store. */
import { inspectStore, type StoredSession } from "../store/sqlite.ts";
import { type Command, POSTGRES_URL } from "./arguments.ts";
import { opening } from "./failure.ts";
import { formatBytes, formatCount, formatDuration } from "./format.ts";
import { aborted } from "./interrupt.ts";
import { toJson } from "./json.ts";
import { readAuthority } from "./pem_files.ts";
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
  IDENTITY: ({ identity }) => identity === undefined ? "-" : toJson(identity),
};

export async function inspectCommand(command: Command, signal: AbortSignal): Promise<void> {
  const sessions = await Promise.race([sessionsIn(command), aborted(signal)]);
  // The escapes that `print` adds mean the same characters in JSON.
  if (command.flags.json) return toJson(sessions.map(withoutAbsent), 2).split("\n").forEach(print);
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

async function sessionsIn({ file, urls: [url], flags }: Command): Promise<StoredSession[]> {
  if (file) return inspectStore(file, { identities: true });
  // Loading a database's client would slow the start of every other command.
  if (POSTGRES_URL.test(url)) {
    const { inspectPostgresStore } = await import("../store/postgres.ts");
    return await opening(() =>
      inspectPostgresStore(url, { schema: flags.schema, identities: true })
    );
  }
  const { inspectValkeyStore } = await import("../store/valkey.ts");
  const tls = flags.ca && { caCerts: flags.ca.map(readAuthority) };
  const { prefix, cluster, sentinel } = flags;
  return await opening(() =>
    inspectValkeyStore(url, { prefix, cluster, sentinel, tls, identities: true })
  );
}

/** A field that does not apply is left out, where `toJson` would make it `null`. */
function withoutAbsent(session: StoredSession): object {
  return Object.fromEntries(Object.entries(session).filter(([, value]) => value !== undefined));
}

function since(date: Date): string {
  return formatDuration(Date.now() - date.getTime());
}

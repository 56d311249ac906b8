import { SESSIONS_PER_PAGE } from "../../server_limits.ts";
import { dateOf } from "../../session/clock.ts";
import type { SessionSummary } from "../../endpoint/api/user_types.ts";
import type { SessionHost } from "../../endpoint/session_host.ts";
import type { Servers, Topic } from "../other_servers.ts";

export interface SessionFilter {
  user?: string;
  group?: string;
}

type Request = SessionFilter & { after?: string };
type Row = Omit<SessionSummary, "lastHeardAt"> & { lastHeardAt: number | undefined };

/**
 * Lists the sessions of all servers. Pages go by the order of IDs, so a session that moves between
 * two pages is still listed once.
 */
export class Listing {
  readonly #page: Topic<Request, Row[]>;

  constructor(servers: Servers, find: (filter: SessionFilter) => Iterable<SessionHost>) {
    this.#page = servers.topic(
      "sessions/list",
      (request) => firstOf(find(request), request).map(rowOf),
    );
  }

  async *list(filter: SessionFilter): AsyncGenerator<SessionSummary> {
    for (let after: string | undefined;;) {
      // For a moment, a session's old server may not know that it has moved.
      const rows = (await this.#page.askAll({ ...filter, after })).flat()
        .sort((a, b) => byId(a, b) || (b.lastHeardAt ?? 0) - (a.lastHeardAt ?? 0));
      const page = rows.slice(0, SESSIONS_PER_PAGE);
      for (const { id, user, state, address, lastHeardAt, bufferedBytes } of page) {
        if (id === after) continue;
        after = id;
        const heard = lastHeardAt === undefined ? undefined : new Date(lastHeardAt);
        yield { id, user, state, address, lastHeardAt: heard, bufferedBytes };
      }
      if (rows.length < SESSIONS_PER_PAGE) return;
    }
  }
}

/** A page of these, found without sorting them all. */
function firstOf(hosts: Iterable<SessionHost>, { after }: Request): SessionHost[] {
  let found: SessionHost[] = [];
  let before: string | undefined;
  const trim = () => found.sort(byId).slice(0, SESSIONS_PER_PAGE);
  for (const host of hosts) {
    if (after !== undefined && host.id <= after) continue;
    if (before !== undefined && host.id > before) continue;
    if (found.push(host) === 2 * SESSIONS_PER_PAGE) before = (found = trim()).at(-1)!.id;
  }
  return trim();
}

export function byId(a: { id: string }, b: { id: string }): number {
  return Number(a.id > b.id) - Number(a.id < b.id);
}

function rowOf({ id, session: { user }, life, connection, bufferedBytes }: SessionHost): Row {
  const { state, heardAt, clock } = life;
  return {
    id,
    user,
    state: state as Row["state"],
    address: connection?.address,
    lastHeardAt: dateOf(clock, heardAt),
    bufferedBytes,
  };
}

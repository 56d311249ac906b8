import { GroupPace } from "../logs/group_pace.ts";
import { GROUP_KEY_PREFIX, StoredGroup } from "../logs/group_rules.ts";
import type { Cursor } from "../logs/types.ts";
import type { Broadcast, SharedGroups } from "../store.ts";
import { type LogAccess, readLog, type Work } from "./log_runs.ts";
import { momentOf } from "./pending.ts";

/** Groups in Postgres. Each method runs the shared rules on one of them. */
export class PostgresGroups implements SharedGroups {
  readonly #access: LogAccess;
  readonly #pace: GroupPace | undefined;

  /** A sender inside a transaction is not paced, since no member can see its broadcasts yet. */
  constructor(access: LogAccess, paces: boolean) {
    this.#access = access;
    if (paces) this.#pace = new GroupPace((name) => this.#read(name, (group) => group.lead));
  }

  join(name: string, member: string): Promise<Cursor> {
    return this.#write(name, (group) => group.join(member));
  }

  leave(name: string, member: string): Promise<void> {
    return this.#write(name, (group) => group.leave(member));
  }

  members(name: string): Promise<string[]> {
    return this.#read(name, (group) => group.members());
  }

  async publish(name: string, broadcast: Broadcast): Promise<number> {
    const publish = (group: StoredGroup) => [group.publish(broadcast), group.lead] as const;
    const [count, lead] = await this.#write(name, publish, broadcast.bytes.length);
    await this.#pace?.wait(name, lead);
    return count;
  }

  read(name: string, after: Cursor, maxBytes: number): ReturnType<SharedGroups["read"]> {
    return this.#read(name, (group) => group.read(after, maxBytes));
  }

  advance(name: string, members: string[], cursor: Cursor): Promise<void> {
    return this.#write(name, (group) => group.advance(members, cursor));
  }

  keepWaiting(name: string): Promise<void> {
    return this.#write(name, (group) => group.keepWaiting());
  }

  watch(name: string, onChange: () => void): () => void {
    return this.#access.watchers.add(GROUP_KEY_PREFIX + name, onChange);
  }

  #read<T>(name: string, work: (group: StoredGroup) => T): Promise<T> {
    return readLog(this.#access.read, GROUP_KEY_PREFIX + name, onGroup(name, work));
  }

  #write<T>(name: string, work: (group: StoredGroup) => T, size?: number): Promise<T> {
    return this.#access.write(GROUP_KEY_PREFIX + name, onGroup(name, work), size);
  }
}

function onGroup<T>(name: string, work: (group: StoredGroup) => T): Work<T> {
  return (excerpt) => work(new StoredGroup(excerpt, name, momentOf(excerpt.loaded)));
}

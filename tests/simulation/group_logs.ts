import { StoredGroup } from "../../store/logs/group_rules.ts";
import { MemoryTables } from "../../store/logs/memory_tables.ts";
import { Watchers } from "../../store/logs/watchers.ts";

/** The groups of a shared store, under the rules that Postgres has. */
export class GroupLogs {
  #tables = new MemoryTables(() => 0);
  #watchers = new Watchers();
  #stamps = 0;

  watch(name, onChange) {
    return this.#watchers.add(name, onChange);
  }

  join(name, member) {
    return this.#open(name).join(member);
  }

  leave(name, member) {
    this.#open(name).leave(member);
  }

  members(name) {
    return this.#open(name).members();
  }

  publish(name, broadcast) {
    this.#watchers.wake(name);
    return this.#open(name).publish(broadcast);
  }

  read(name, after, maxBytes) {
    return this.#open(name).read(after, maxBytes);
  }

  advance(name, ids, cursor) {
    this.#open(name).advance(ids, cursor);
  }

  #open(name) {
    return new StoredGroup(this.#tables, name, { origin: "", newStamp: () => `${++this.#stamps}` });
  }
}

import { Watchers } from "../../store/logs/watchers.ts";

/**
 * The groups of a shared store. As in Valkey, a log keeps only what its slowest member still needs,
 * and goes with its last member, so a cursor that the library failed to protect finds a gap.
 */
export class GroupLogs {
  #groups = new Map();
  #watchers = new Watchers();
  #stamps = 0;

  watch(name, onChange) {
    return this.#watchers.add(name, onChange);
  }

  join(name, member) {
    if (!this.#groups.has(name)) {
      this.#groups.set(name, { members: new Map(), log: [{ cursor: this.#cursor(0) }] });
    }
    const { members, log } = this.#groups.get(name);
    if (!members.has(member)) members.set(member, log.at(-1).cursor);
    return members.get(member);
  }

  leave(name, member) {
    if (this.#groups.get(name)?.members.delete(member)) this.#trim(name);
  }

  members(name) {
    return [...this.#groups.get(name)?.members.keys() ?? []];
  }

  publish(name, { channel, except, bytes }) {
    const log = this.#groups.get(name)?.log;
    if (!log) return 0;
    const cursor = this.#cursor(log.at(-1).cursor.sequence + 1);
    log.push({ channel, except, bytes: bytes.slice(), cursor });
    this.#watchers.wake(name);
    return this.members(name).filter((member) => !except.includes(member)).length;
  }

  read(name, after, maxBytes) {
    const at = this.#find(name, after);
    if (at < 0) return "gap";
    let left = maxBytes;
    return this.#groups.get(name).log.slice(at + 1).filter(({ bytes }) =>
      (left -= bytes.length) + bytes.length > 0
    );
  }

  advance(name, ids, cursor) {
    if (this.#find(name, cursor) < 0) return;
    const { members } = this.#groups.get(name);
    for (const id of ids) if (members.get(id)?.sequence < cursor.sequence) members.set(id, cursor);
    this.#trim(name);
  }

  #cursor(sequence) {
    return { sequence, stamp: String(++this.#stamps) };
  }

  #find(name, { stamp }) {
    return this.#groups.get(name)?.log.findIndex(({ cursor }) => cursor.stamp === stamp) ?? -1;
  }

  /** The first entry stays only to vouch for the slowest member's cursor. */
  #trim(name) {
    const { members, log } = this.#groups.get(name);
    if (members.size === 0) return this.#groups.delete(name);
    const slowest = Math.min(...Array.from(members.values(), ({ sequence }) => sequence));
    log.splice(0, slowest - log[0].cursor.sequence);
  }
}

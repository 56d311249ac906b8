/** A store in virtual time. A crash can land before or after any commit reaches the disk. */
import assert from "node:assert/strict";
import { withSessions } from "../../service/storage/with_sessions.ts";

export class Disk {
  keys = new Map();
  #owners = new Map();
  #world;

  constructor(world) {
    this.#world = world;
  }

  /** The store as one process sees it. */
  storeFor(process) {
    const delay = () => process.sleep(this.#world.chance.scale(15));
    const open = () => {
      const mine = new Set();
      const releaseAll = () => mine.forEach((release) => release());
      process.onCrash(releaseAll);
      return {
        adoptEveryMs: Infinity,
        unowned: (prefix) =>
          delay().then(() =>
            [...this.keys.keys()].filter((key) => key.startsWith(prefix) && !this.#owners.has(key))
          ),
        peek: (key, name) => delay().then(() => this.keys.get(key)?.records.get(name)),
        claim: (key, { takeOver }) => delay().then(() => this.#claim(key, takeOver, delay, mine)),
        close: () => Promise.resolve(releaseAll()),
      };
    };
    return { open: () => delay().then(open).then(withSessions) };
  }

  #claim(key, takeOver, delay, mine) {
    if (this.#owners.has(key) && !takeOver) return;
    assert.ok(!this.#owners.has(key), `${key} was taken from an owner in the same process`);
    const owns = () => this.#owners.get(key) === release;
    const release = () => owns() && this.#owners.delete(key);
    this.#owners.set(key, release);
    mine.add(release);
    return {
      records: new Map(this.keys.get(key)?.records),
      commit: async (change) => {
        await delay();
        if (!owns()) throw new Error("the claim has ended");
        this.#apply(key, change);
        await delay();
      },
      read: async (log, from, maxBytes) => {
        await delay();
        const entries = [];
        // Short pages are allowed, and reach more of the paging code.
        let left = this.#world.chance.hit(0.5) ? 1 : maxBytes;
        for (const [offset, bytes] of this.keys.get(key)?.logs.get(log) ?? []) {
          if (offset < from || left <= 0) continue;
          entries.push(bytes.slice());
          left -= bytes.length;
        }
        await delay();
        return entries;
      },
      release: () => Promise.resolve(void release()),
      erase: () => delay().then(() => void (release() && this.keys.delete(key))),
    };
  }

  #apply(key, change) {
    const { records, logs } = this.keys.get(key) ?? { records: new Map(), logs: new Map() };
    this.keys.set(key, { records, logs });
    for (const [name, bytes] of change.records) {
      bytes ? records.set(name, bytes.slice()) : records.delete(name);
    }
    for (const { log, offset, bytes } of change.append) {
      logs.set(log, (logs.get(log) ?? new Map()).set(offset, bytes.slice()));
    }
    for (const { log, from, to } of change.remove) {
      for (const offset of logs.get(log)?.keys() ?? []) {
        if (offset >= from && offset < to) logs.get(log).delete(offset);
      }
    }
  }
}

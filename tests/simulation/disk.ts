/**
 * A store in virtual time. A crash can land before or after any commit reaches the disk.
 *
 * Without `leaseMs` it is like a SQLite file, which one process uses at a time. With it, it is like
 * Valkey: servers share it, a claim fences off the last owner, and the keys of a server that has
 * been silent for the lease are free for the others.
 */
import assert from "node:assert/strict";
import { withSessions } from "../../durability/with_sessions.ts";
import { LocalFeeds } from "../../store/logs/local_feeds.ts";
import { LocalMailboxes } from "../../store/logs/local_mailboxes.ts";
import { MemoryTables } from "../../store/logs/memory_tables.ts";
import { ClaimEndedError } from "../../store/store.ts";
import { GroupLogs } from "./group_logs.ts";
import { StoreLine } from "./store_line.ts";

export class DiskFullError extends Error {
  /** Whether the application has been told. */
  heard = false;
  /** Whether it reached an owner that was alive and still had its key. */
  isNews = false;
}

export class Disk {
  keys = new Map();
  /** The share of commits that are refused. */
  failRate = 0;
  /** How much longer than usual a log takes to read. */
  slowReadMs = 0;
  /** How much longer than usual a commit takes. */
  slowCommitMs = 0;
  /** How much longer than usual an erase takes. */
  slowEraseMs = 0;
  /** Each refused commit, as `{ key, error }`. */
  refusals = [];
  #owners = new Map();
  /** When each process that crashed or is cut off was last heard from. */
  #silentSince = new Map();
  #upsetKeys = new Set();
  #creations = new Map();
  #leaseMs;

  constructor(world, leaseMs = 0) {
    this.world = world;
    this.#leaseMs = leaseMs;
    this.shared = leaseMs > 0;
    this.groups = this.shared ? new GroupLogs() : undefined;
    this.tables = new MemoryTables(() => 1e12 + world.now);
    this.feeds = new LocalFeeds(this.tables, "disk");
    this.mailboxes = new LocalMailboxes(this.tables);
  }

  /** The store as one process sees it. No other code makes a `Store`. */
  storeFor(process) {
    process.onCrash(() => {
      this.upset(process);
      this.#silentSince.set(process, this.world.now);
    });
    return { open: () => this.#open(process).then(withSessions) };
  }

  /** Keeps a process from a shared store for a time. What it asks meanwhile waits. */
  async cutOff(process, ms) {
    this.#silentSince.set(process, this.world.now);
    await this.world.sleep(ms);
    if (process.alive) this.#silentSince.delete(process);
  }

  isCutOff(process) {
    return this.#silentSince.has(process);
  }

  /** Records that a process may lose its keys before it has committed all that it knows. */
  upset(process) {
    for (const [key, owner] of this.#owners) {
      if (owner.process === process) this.#upsetKeys.add(key);
    }
  }

  /** Whether an owner of this key ever crashed, was fenced off, or had a commit refused. */
  wasUpset(key) {
    return this.#upsetKeys.has(key);
  }

  /** How many times this key has been made anew. */
  creationsOf(key) {
    return this.#creations.get(key) ?? 0;
  }

  // The operations below run at the disk. They are public so that a test can plant a fault in one.

  peek(key, name) {
    return this.keys.get(key)?.records.get(name);
  }

  checkFence(owner) {
    if (this.#owners.get(owner.key) === owner) return;
    if (owner.ousted) this.world.note("old owner fenced off", owner.key);
    throw takenError(owner.key);
  }

  commit(owner, change) {
    const { key } = owner;
    this.checkFence(owner);
    if (this.failRate === 0 || !this.world.chance.hit(this.failRate)) {
      return this.apply(key, change);
    }
    const error = owner.refusal = new DiskFullError("the disk is full");
    this.world.note("commit refused", key);
    this.refusals.push({ key, error, process: owner.process });
    this.#upsetKeys.add(key);
    throw error;
  }

  apply(key, change) {
    if (!this.keys.has(key)) {
      this.keys.set(key, { records: new Map(), logs: new Map() });
      this.#creations.set(key, this.creationsOf(key) + 1);
    }
    const { records, logs } = this.keys.get(key);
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

  read(owner, log, from, maxBytes) {
    if (this.shared) this.checkFence(owner);
    const entries = [];
    // Short pages are allowed, and reach more of the paging code.
    let left = this.world.chance.hit(0.5) ? 1 : maxBytes;
    for (const [offset, bytes] of this.keys.get(owner.key)?.logs.get(log) ?? []) {
      if (offset < from || left <= 0) continue;
      entries.push(bytes.slice());
      left -= bytes.length;
    }
    return entries;
  }

  erase(owner) {
    this.checkFence(owner);
    this.keys.delete(owner.key);
    this.#owners.delete(owner.key);
  }

  async #open(process) {
    const line = new StoreLine(this, process);
    await line.reply();
    return {
      adoptEveryMs: this.shared ? this.#leaseMs / 2 : Infinity,
      groups: this.groups && line.reach(this.groups),
      feeds: line.reach(this.feeds),
      mailboxes: line.reach(this.mailboxes),
      unowned: (prefix) =>
        line.call(() =>
          [...this.keys.keys()].filter((key) => key.startsWith(prefix) && !this.#isOwned(key))
        ),
      peek: (key, name) => line.call(() => this.peek(key, name)),
      claim: (key, { takeOver, onEnded }) =>
        line.call(() => this.#claim({ key, process, line, onEnded }, takeOver)),
      close: async () => {
        if (line.closed) return;
        const resigned = this.#letGo(line, (owner) => owner.line === line);
        line.closed = true;
        if (!this.isCutOff(process)) await resigned;
      },
    };
  }

  #isOwned(key) {
    const owner = this.#owners.get(key);
    if (!owner) return false;
    return this.world.now < (this.#silentSince.get(owner.process) ?? Infinity) + this.#leaseMs;
  }

  #claim(owner, takeOver) {
    const { key, line } = owner;
    const owned = this.#isOwned(key), last = this.#owners.get(key);
    if (owned && !takeOver) return;
    // After a refused commit, a loss that is being handed back may hold the key of a session that resumes.
    assert.ok(
      this.shared || !owned || this.refusals.some((refusal) => refusal.key === key),
      `${key} was taken from an owner in the same process`,
    );
    if (last && (this.shared || owned)) {
      this.world.note(owned ? "key taken over" : "key adopted after its lease", key);
      this.#oust(last);
    }
    if (this.shared || !line.closed) this.#owners.set(key, owner);
    return {
      records: new Map(this.keys.get(key)?.records),
      commit: async (change) => {
        if (this.slowCommitMs > 0) await owner.process.sleep(this.slowCommitMs);
        await line.call(() => this.commit(owner, change)).finally(() => {
          if (owner.refusal) {
            owner.refusal.isNews = !owner.released && !owner.ousted && !line.closed;
          }
          owner.refusal = undefined;
        });
      },
      read: async (log, from, maxBytes) => {
        if (this.slowReadMs > 0) await owner.process.sleep(this.slowReadMs);
        // SQLite reads during the call, so a release that comes later cannot fail it.
        if (!this.shared) this.checkFence(owner);
        return await line.call(() => this.read(owner, log, from, maxBytes));
      },
      release: () => {
        owner.released = true;
        return this.#letGo(line, (other) => other === owner);
      },
      erase: async () => {
        owner.released = true;
        if (this.slowEraseMs > 0) await owner.process.sleep(this.slowEraseMs);
        return await line.call(() => this.erase(owner));
      },
    };
  }

  /** The old owner may hear of it late, and find out from a commit first. */
  async #oust(owner) {
    const { chance } = this.world;
    owner.ousted = true;
    this.#upsetKeys.add(owner.key);
    if (chance.hit(0.5)) await owner.process.sleep(chance.scale(this.#leaseMs));
    await owner.line.reply();
    // As with Valkey, the news never comes in the same turn as the reply to the claim.
    await owner.process.sleep(0);
    if (!owner.line.closed && !owner.released) owner.onEnded(takenError(owner.key));
  }

  async #letGo(line, matches) {
    const free = () => {
      for (const [key, owner] of this.#owners) if (matches(owner)) this.#owners.delete(key);
    };
    if (!this.shared) free();
    else if (!line.closed) await line.call(free);
  }
}

function takenError(key) {
  return new ClaimEndedError("taken", `${key} has another owner now`);
}

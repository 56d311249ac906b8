/**
 * Every session of a fleet, as each side's application saw it. A session may be lost only for a
 * reason that something in the story has allowed.
 *
 * One ID can have several server ends: a client that never got its WELCOME opens the session again,
 * perhaps on another server. It talks to only one of them.
 */
import assert from "node:assert/strict";
import { Outbox } from "./outbox.ts";
import { Receipts } from "./receipts.ts";

/** The reasons that a session may be lost for after each cause: on either side, or by side. */
const REASONS = {
  "close": ["closed-by-peer"],
  // A client that leaves while it has no link may never get to tell the server.
  "leave": ["closed-by-peer", "expired", "aborted"],
  "abort": ["aborted", "expired", "unknown-session"],
  "client crash": { server: ["expired"] },
  "server crash": { client: ["unknown-session"] },
  "shutdown": ["closed-by-peer", "aborted", "expired", "unknown-session"],
  "short timeout": ["expired", "unknown-session"],
  "server given up": { client: ["unknown-session"], server: ["expired"] },
};

/** One side of one session, over all the runs that it has. */
class End {
  /** The other end, once a message has come from it. */
  peer;
  /** The `Session` of each run, with its party and process. */
  runs = [];
  losses = [];
  /** Whether its process crashed with no store, which takes the undelivered messages with it. */
  vanished = false;

  constructor(number, id, party, home) {
    Object.assign(this, { number, id, party, home });
    this.key = party.isServer ? `session/${id}` : `client/default/${id}`;
    this.name = `${party.name}'s end of ${id.slice(0, 6)}`;
    this.outbox = new Outbox(this, party.world.chance);
    this.receipts = new Receipts(this, `the default channel at ${this.name}`);
  }

  get liveRun() {
    return this.runs.findLast(({ session, process }) =>
      process.alive && session.state !== "closed"
    );
  }

  get wasUpset() {
    return this.party.disk?.wasUpset(this.key) ?? false;
  }

  get handsBackExactly() {
    return this.losses.every(({ reason }) => reason === "closed-by-peer");
  }
}

export class Ledger {
  ends = [];
  /** What has happened to each session that may end it, by ID. */
  #causes = new Map();
  #endOf = new WeakMap();
  #commonCauses = [];

  /** Whether nothing has happened that may end a session. */
  get isUntroubled() {
    return this.#commonCauses.length === 0 && this.#causes.size === 0;
  }

  endOf(session, party, process) {
    if (this.#endOf.has(session)) return this.#endOf.get(session);
    const { id } = session, home = party.disk ?? process;
    const creation = party.isServer ? party.disk?.creationsOf(`session/${id}`) : 0;
    let end = party.disk &&
      this.ends.find((end) => end.id === id && end.home === home && end.creation === creation);
    if (!end) {
      end = Object.assign(new End(this.ends.length, id, party, home), { creation });
      this.ends.push(end);
    }
    this.#endOf.set(session, end);
    return end;
  }

  serverEndsOf(id) {
    return this.ends.filter((end) => end.id === id && end.party.isServer);
  }

  clientEndOf(id) {
    return this.ends.find((end) => end.id === id && !end.party.isServer);
  }

  allowAll(cause) {
    this.#commonCauses.push(cause);
  }

  allow(id, cause) {
    this.#causes.set(id, [...this.#causes.get(id) ?? [], cause]);
  }

  /** Whether something has happened to this session in particular that may end it. */
  mayBeEnding(id) {
    return this.#causes.has(id);
  }

  wasClosed(id) {
    return this.#causes.get(id)?.some((cause) => ["close", "leave"].includes(cause)) ?? false;
  }

  deliver(end, message) {
    const from = this.ends[message.from];
    assert.equal(from?.id, end.id, `${end.name} got another session's message`);
    assert.ok(
      (end.peer ??= from) === from && (from.peer ??= end) === end,
      `two servers carried on session ${end.id}`,
    );
    from.outbox.deliver(message);
  }

  check() {
    for (const end of this.ends) {
      for (const loss of end.losses) {
        assert.ok(this.#isExplained(end, loss), `${end.name} had no cause for: ${loss.message}`);
      }
      end.outbox.check();
    }
  }

  #isExplained(end, { reason }) {
    const causes = [...this.#commonCauses, ...this.#causes.get(end.id) ?? []];
    const allowed = causes.map((cause) => REASONS[cause]).flatMap((reasons) =>
      Array.isArray(reasons) ? reasons : reasons[end.party.isServer ? "server" : "client"] ?? []
    );
    if (allowed.includes(reason)) return true;
    // A server waits in vain for a client that never heard its WELCOME.
    const neverMet = end.party.isServer && !end.peer &&
      (!this.clientEndOf(end.id) || this.serverEndsOf(end.id).length > 1);
    return neverMet && reason === "expired";
  }
}

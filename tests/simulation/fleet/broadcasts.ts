/**
 * A fleet's group: who was a member when, and what became of each broadcast for each of them.
 *
 * Joins, leaves and broadcasts take time, so each has a tick for its call and one for its result. A
 * broadcast is due to a member only if the whole of it falls inside the membership, and is forbidden
 * only if none of it does.
 */
import assert from "node:assert/strict";
import { SessionClosedError } from "../../../mod.ts";
import { checkPadding, padding } from "./payload.ts";
import { Receipts } from "./receipts.ts";

/** The name of the group, and of the channel that carries its broadcasts. */
export const NEWS = "news";
const NEVER = Infinity;

export class Broadcasts {
  #sent = [];
  /** By server end. */
  #members = new Map();
  /** By session ID. */
  #receipts = new Map();
  #tick = 0;
  #world;
  #ledger;
  #largest;

  constructor(world, ledger) {
    this.#world = world;
    this.#ledger = ledger;
    this.#largest = world.chance.pick([20, 2_000, 20_000]);
  }

  /** Joins once only, so that a later run shows whether the store kept the membership. */
  async join(end, session) {
    if (!this.#members.has(end)) {
      const ticks = { joining: ++this.#tick, joined: NEVER, leaving: NEVER, left: NEVER };
      this.#members.set(end, { ...ticks, end, handedBack: new Set() });
    }
    const member = this.#members.get(end);
    if (member.joined !== NEVER) return;
    await session.server.group(NEWS).add(session);
    // On a run that has ended, `add` and `delete` resolve without having done anything.
    if (session.state === "closed" || member.joined !== NEVER) return;
    member.joined = ++this.#tick;
    this.#world.note("member joined", end.name);
  }

  async leave(end, session) {
    const member = this.#members.get(end);
    if (member.joined === NEVER || member.left !== NEVER || session.state === "closed") return;
    member.leaving = Math.min(member.leaving, ++this.#tick);
    this.#world.note("member leaving", end.name);
    await session.server.group(NEWS).delete(session);
    if (session.state !== "closed") member.left = Math.min(member.left, ++this.#tick);
  }

  async send(party, { process, server }) {
    const world = this.#world, { chance } = world;
    const home = party.disk ?? process;
    const members = [...this.#members.values()].filter(({ end }) => end.home === home);
    const broadcast = {
      index: this.#sent.length,
      size: chance.scale(this.#largest),
      except: chance.hit(0.2) ? chance.pick(members)?.end.id : undefined,
      process,
      home,
      began: ++this.#tick,
      resolved: NEVER,
    };
    const { index, size, except } = broadcast;
    this.#sent.push(broadcast);
    world.note("broadcast", index, "from", party.name);
    try {
      const message = { index, bytes: padding(index, size) };
      broadcast.count = await server.group(NEWS).send(message, { channel: NEWS, except });
    } catch (error) {
      if (party.explains(error) || (error instanceof SessionClosedError && party.stopping)) return;
      throw error;
    }
    broadcast.resolved = ++this.#tick;
    const due = members.filter((member) => isDue(broadcast, member));
    // These were open and on this server throughout, so their sessions have the broadcast now.
    broadcast.queuedFor = due.filter(({ end }) =>
      end.liveRun && !home.shared && !this.#ledger.mayBeEnding(end.id)
    );
    for (const run of due.map(({ end }) => end.liveRun).filter(Boolean)) {
      if (run.session.state === "reconnecting") {
        world.note(`broadcast to an offline ${party.disk ? "stored " : ""}member`);
      }
      if (run.process !== process) world.note("broadcast across servers");
    }
  }

  /** Reads the broadcasts on one run of a client's end. */
  read(end, session, process) {
    if (!this.#receipts.has(end.id)) {
      this.#receipts.set(end.id, new Receipts(end, `"${NEWS}" at ${end.name}`));
    }
    const receipts = this.#receipts.get(end.id);
    return receipts.read(session.channel(NEWS), process, (message) => {
      const members = this.#ledger.serverEndsOf(end.id).map((end) => this.#members.get(end));
      this.#checkArrival(message, receipts.indexes, members, end.name);
      this.#world.note("broadcast delivered", message.index, "to", end.name);
    });
  }

  takeBack(end, messages) {
    const member = this.#members.get(end), earlier = [];
    for (const message of messages) {
      this.#checkArrival(message, earlier, [member], end.name);
      earlier.push(message.index);
      member.handedBack.add(message.index);
      this.#world.note("broadcast handed back", message.index, "at", end.name);
    }
  }

  /** Whether the client of this server end has every broadcast that is due to it. */
  areDeliveredTo(end) {
    const member = this.#members.get(end);
    if (!member) return true;
    const delivered = this.#deliveredTo(member);
    return member.joined !== NEVER &&
      this.#owedTo(member).every(({ index }) => delivered.includes(index));
  }

  check() {
    for (const member of this.#members.values()) this.#checkMember(member);
    for (const broadcast of this.#sent) {
      if (broadcast.resolved !== NEVER) this.#checkCount(broadcast);
    }
  }

  #checkCount(broadcast) {
    const { index, count, home } = broadcast;
    const members = [...this.#members.values()].filter((member) => mayReach(broadcast, member));
    const sure = members.filter((member) => this.#deliveredTo(member).includes(index));
    const least = new Set(sure.map(({ end }) => end.id)).size;
    // A member leaves no trace of it either if its server had yet to read the shared log.
    const most =
      members.filter((member) =>
        this.#accountedFor(member).includes(index) || this.#leavesNoTrace(member) || home.shared
      ).length;
    assert.ok(count >= least, `broadcast ${index} counted ${count} members, and reached ${least}`);
    assert.ok(count <= most, `broadcast ${index} was silently lost for ${count - most} members`);
  }

  #checkArrival({ index, bytes }, earlier, members, name) {
    const broadcast = this.#sent[index], what = `broadcast ${index} for ${name}`;
    checkPadding(bytes, index, broadcast.size, what);
    assert.ok(
      members.some((member) => member && mayReach(broadcast, member)),
      `${what} reached a session that it was not for`,
    );
    assert.ok(
      !earlier.some((other) => other === index || precedes(broadcast, this.#sent[other])),
      `${what} was repeated or reordered`,
    );
  }

  /**
   * A member that ends misses the broadcasts after its end, and on a shared store those that its
   * server had yet to read. It may miss no other.
   */
  #checkMember(member) {
    const { end, handedBack } = member;
    const accounted = this.#accountedFor(member);
    // A closing client is given no broadcasts, until its server restarts and forgets that it is.
    const unbroken = this.#ledger.wasClosed(end.id) ? this.#deliveredTo(member) : accounted;
    for (const broadcast of this.#owedTo(member)) {
      if (accounted.includes(broadcast.index)) continue;
      const skipped = unbroken.some((later) => precedes(broadcast, this.#sent[later]));
      assert.ok(
        !skipped && (this.#leavesNoTrace(member) || !broadcast.queuedFor.includes(member)),
        `broadcast ${broadcast.index} for ${end.name} was silently lost`,
      );
    }
    assert.ok(
      !end.handsBackExactly || !this.#deliveredTo(member).some((index) => handedBack.has(index)),
      `a broadcast for ${end.name} was both delivered and handed back`,
    );
  }

  /** What is under way to a member that closes is not handed back. */
  #leavesNoTrace({ end }) {
    return end.vanished || this.#ledger.wasClosed(end.id);
  }

  #owedTo(member) {
    return this.#sent.filter((sent) => isDue(sent, member));
  }

  #deliveredTo({ end }) {
    const talksToAnother = (this.#ledger.clientEndOf(end.id)?.peer ?? end) !== end;
    const indexes = talksToAnother ? [] : this.#receipts.get(end.id)?.indexes ?? [];
    return indexes.filter((index) => this.#sent[index].home === end.home);
  }

  #accountedFor(member) {
    return [...this.#deliveredTo(member), ...member.handedBack];
  }
}

function isFor({ home, except }, { end }) {
  return home === end.home && except !== end.id;
}

function isDue(broadcast, member) {
  return isFor(broadcast, member) && member.joined < broadcast.began &&
    broadcast.resolved < member.leaving;
}

function mayReach(broadcast, member) {
  return isFor(broadcast, member) && member.joining < broadcast.resolved &&
    broadcast.began < member.left;
}

function precedes(first, second) {
  return first.process === second.process
    ? first.index < second.index
    : first.resolved < second.began;
}

/** The messages that one end of a session sends on the default channel, and what became of them. */
import assert from "node:assert/strict";
import { SessionClosedError, SessionLostError } from "../../../mod.ts";
import { checkPadding, padding } from "./payload.ts";

export class Outbox {
  /** How many messages must be delivered or handed back. */
  owed = 0;
  delivered = 0;
  handedBack = new Set();
  /** Since when a send has been waiting, if one is. */
  waitingSince;
  #end;
  #sizes;
  #pauseMs;
  /** A stored client's default channel counts on from its earlier sessions. */
  #countedBefore;

  constructor(end, chance) {
    this.#end = end;
    const largest = chance.pick([20, 2_000, 2_000, 80_000]);
    this.#sizes = Array.from({ length: 1 + chance.scale(40) }, () => chance.scale(largest));
    this.#pauseMs = chance.pick([5, 500, 1_500]);
  }

  get isDelivered() {
    return this.delivered === this.#sizes.length;
  }

  /** Sends what is left, going on from `sentCount`. */
  async write(session, process) {
    const end = this.#end, { world, disk } = end.party;
    this.#countedBefore ??= session.sentCount;
    // A send that a crash cut short waits no more.
    this.waitingSince = undefined;
    const sent = () => session.sentCount - this.#countedBefore;
    try {
      for (let index = sent(); index < this.#sizes.length; index++) {
        const bytes = padding(index, this.#sizes[index]);
        const sending = session.send({ from: end.number, index, bytes });
        // With a store, a message is safe only once its send has resolved.
        if (!disk) this.owed = sent();
        this.waitingSince = world.now;
        await sending.finally(() => this.waitingSince = undefined);
        this.owed = Math.max(this.owed, index + 1);
        if (world.chance.hit(0.5)) await process.sleep(world.chance.scale(this.#pauseMs));
      }
    } catch (error) {
      if (!(error instanceof SessionLostError || error instanceof SessionClosedError)) throw error;
    }
  }

  deliver({ index, bytes }) {
    const what = `message ${index} from ${this.#end.name}`;
    assert.ok(index >= this.delivered, `${what} was repeated or reordered`);
    assert.equal(index, this.delivered++, `${what} came after one that was skipped`);
    checkPadding(bytes, index, this.#sizes[index], what);
  }

  takeBack(messages, session) {
    const end = this.#end;
    for (const [at, { index, bytes }] of messages.entries()) {
      const what = `message ${index} from ${end.name}`;
      assert.equal(index, messages[0].index + at, `${what} was handed back out of order`);
      checkPadding(bytes, index, this.#sizes[index], what);
      this.handedBack.add(index);
    }
    if (!end.wasUpset && this.#countedBefore !== undefined) {
      this.owed = Math.max(this.owed, session.sentCount - this.#countedBefore);
    }
  }

  check() {
    const { name, vanished, handsBackExactly } = this.#end;
    for (let index = this.delivered; index < this.owed && !vanished; index++) {
      assert.ok(this.handedBack.has(index), `message ${index} from ${name} was silently lost`);
    }
    assert.ok(
      !handsBackExactly || Math.min(...this.handedBack) >= this.delivered,
      `a message from ${name} was both delivered and handed back`,
    );
  }
}

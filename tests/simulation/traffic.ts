/** The messages that one side sends on one channel, and the check of what became of them. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { SessionClosedError, SessionLostError } from "../../mod.ts";

const PATTERN = Uint8Array.from(
  { length: 300_000 },
  (_, index) => Math.imul(index, 2654435761) >>> 24,
);

export class Traffic {
  /** What the sender knows, from its latest process. */
  sent = 0;
  committed = 0;
  handedBack = [];
  /** What the receiver's application got, without the repeats that a restart allows. */
  delivered = [];
  droppedBefore = 0;

  constructor(chance, channel, from, to, ends) {
    Object.assign(this, { chance, channel, from, to, ends });
    this.lossy = channel === "lossy";
    const largest = chance.pick([20, 2_000, 2_000, 200_000]);
    this.sizes = Array.from({ length: chance.scale(80) }, () => chance.scale(largest));
    this.largest = Math.max(0, ...this.sizes);
    this.patient = chance.hit(0.7);
    this.sendPauseMs = chance.pick([0, 5, 200]);
    this.readPauseMs = chance.pick([0, 5, 400]);
  }

  get name() {
    return `"${this.channel}" from the ${this.from.name}`;
  }

  #message(index) {
    const bytes = PATTERN.slice(index, index + 1 + this.sizes[index]);
    bytes[0] = index;
    return index % 3 === 0 ? bytes : { bytes };
  }

  #indexOf(value) {
    const index = (value.bytes ?? value)[0];
    const expected = this.#message(index);
    assert.ok(
      Buffer.compare(value.bytes ?? value, expected.bytes ?? expected) === 0,
      `message ${index} on ${this.name} is damaged`,
    );
    return index;
  }

  async write(channel, process) {
    const { chance } = this;
    assert.ok(
      channel.sentCount >= this.committed,
      `a send on ${this.name} resolved, and a restart forgot it`,
    );
    try {
      for (let index = this.sent = channel.sentCount; index < this.sizes.length; index++) {
        const message = this.#message(index);
        const sending = channel.send(message);
        (message.bytes ?? message).fill(0);
        if (channel.sentCount === index) await sending;
        this.sent = channel.sentCount;
        sending.then(() => this.committed = Math.max(this.committed, index + 1), () => {});
        if (this.patient) await sending;
        if (chance.hit(0.05)) await this.#flush(channel);
        if (this.sendPauseMs && chance.hit(0.3)) {
          await process.sleep(chance.scale(this.sendPauseMs));
        }
      }
      await (this.ends ? channel.end() : channel.flush());
    } catch (error) {
      if (!(error instanceof SessionLostError || error instanceof SessionClosedError)) throw error;
    }
  }

  async #flush(channel) {
    const last = channel.sentCount - 1;
    await channel.flush();
    assert.ok(
      this.to.disk || this.delivered.at(-1) >= last,
      `flush on ${this.name} resolved before the peer's application had the message`,
    );
  }

  async read(channel, process) {
    const { chance, delivered } = this;
    let expected = channel.receivedCount + 1;
    try {
      for (let interrupted = true; interrupted;) {
        interrupted = false;
        for await (const value of channel) {
          const index = this.#indexOf(value), count = channel.receivedCount;
          assert.equal(count, expected++, `receivedCount jumped on ${this.name}`);
          if (count <= delivered.length) {
            assert.equal(
              index,
              delivered[count - 1],
              `a repeat on ${this.name} has a new receivedCount`,
            );
          } else this.#deliver(index, channel);
          if (this.readPauseMs && chance.hit(0.3)) {
            await process.sleep(chance.scale(this.readPauseMs));
          }
          if ((interrupted = chance.hit(0.03))) break;
        }
      }
    } catch (error) {
      if (!(error instanceof SessionLostError)) throw error;
    }
  }

  #deliver(index, channel) {
    const next = (this.delivered.at(-1) ?? -1) + 1;
    assert.ok(index >= next, `message ${index} on ${this.name} was repeated or reordered`);
    assert.ok(index === next || this.lossy, `message ${next} on ${this.name} was skipped`);
    this.delivered.push(index);
    assert.equal(
      channel.receivedCount + channel.dropped,
      index + 1,
      `the count of drops on ${this.name} is wrong`,
    );
  }

  takeBack(values) {
    this.handedBack = values.map((value) => this.#indexOf(value));
  }

  get isDelivered() {
    return (this.delivered.at(-1) ?? -1) === this.sizes.length - 1;
  }

  /** `exact` says that no message may be both delivered and handed back. */
  check(exact) {
    const { delivered, handedBack, name } = this;
    const reached = (delivered.at(-1) ?? -1) + 1;
    assert.ok(
      handedBack.every((index, at) => at === 0 || index > handedBack[at - 1]),
      `${name} was handed back out of order`,
    );
    assert.equal(
      Math.max(reached, (handedBack.at(-1) ?? -1) + 1),
      this.sent,
      `the newest message on ${name} was silently lost`,
    );
    if (exact && handedBack.length > 0) {
      assert.ok(handedBack[0] >= reached, `${name} was both delivered and handed back`);
    }
    if (this.lossy) return;
    assert.equal(
      new Set([...delivered, ...handedBack]).size,
      this.sent,
      `a message on ${name} was silently lost`,
    );
  }
}

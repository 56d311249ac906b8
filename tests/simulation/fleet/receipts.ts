/**
 * What one side's application has read from one channel of a session, over all of its runs. A run is
 * one `Session` object: a restart, a move to another server or a failed commit starts the next.
 */
import assert from "node:assert/strict";
import { SessionLostError } from "../../../mod.ts";

export class Receipts {
  /** The `index` of each message in order, without the repeats that a store allows. */
  indexes = [];
  #reader;
  #name;
  /** A stored client's default channel counts on from its earlier sessions. */
  #countedBefore;

  constructor(reader, name) {
    this.#reader = reader;
    this.#name = name;
  }

  /** Reads until the run ends, and gives `deliver` each message that is not a repeat. */
  async read(channel, process, deliver) {
    const { indexes } = this, { world, readPauseMs } = this.#reader.party;
    this.#countedBefore ??= channel.receivedCount;
    let expected = channel.receivedCount + 1, repeats = 0;
    try {
      for await (const message of channel) {
        assert.equal(channel.receivedCount, expected++, `receivedCount jumped on ${this.#name}`);
        const at = channel.receivedCount - this.#countedBefore - 1;
        if (at < indexes.length) this.#checkRepeat(message, at, ++repeats);
        else {
          assert.equal(at, indexes.length, `a restart skipped messages on ${this.#name}`);
          deliver(message);
          indexes.push(message.index);
        }
        if (readPauseMs && world.chance.hit(0.3)) {
          await process.sleep(world.chance.scale(readPauseMs));
        }
      }
    } catch (error) {
      if (!(error instanceof SessionLostError)) throw error;
    }
  }

  #checkRepeat({ index }, at, repeats) {
    const reader = this.#reader;
    assert.equal(index, this.indexes[at], `a repeat on ${this.#name} has a new receivedCount`);
    // An orderly suspend leaves one message unfinished at most: the one that the loop had.
    assert.ok(
      reader.wasUpset || (reader.party.disk && repeats === 1),
      `message ${index} on ${this.#name} was repeated with no crash to explain it`,
    );
    reader.party.world.note("repeat from a store", this.#name, index);
  }
}

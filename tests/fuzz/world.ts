/** Seeded chance, a virtual clock and in-memory links: all that a fuzzed side can touch. */
import assert from "node:assert/strict";
import { FrameReader } from "../../codec/frame_reader.ts";

export class Dice {
  #state;

  constructor(seed) {
    this.#state = seed;
  }

  /** A whole number from 0 up to, and not including, `bound`. */
  below(bound) {
    let bits = this.#state = (this.#state + 0x9e3779b9) | 0;
    bits = Math.imul(bits ^ bits >>> 16, 0x21f0aaad);
    bits = Math.imul(bits ^ bits >>> 15, 0x735a2d97);
    return Math.floor(((bits ^ bits >>> 15) >>> 0) / 2 ** 32 * bound);
  }

  chance(share) {
    return this.below(10_000) < share * 10_000;
  }

  pick(choices) {
    return choices[this.below(choices.length)];
  }
}

export class VirtualClock {
  timers = new Set();
  #now = 0;

  now() {
    return this.#now;
  }

  date() {
    return this.#now;
  }

  after(ms, callback) {
    const timer = { at: this.#now + ms, callback, cancel: () => this.timers.delete(timer) };
    this.timers.add(timer);
    return timer;
  }

  /** Moves time on, and lets everything that can run do so. */
  async advance(ms = 0) {
    for (const end = this.#now + ms;;) {
      await new Promise(setImmediate);
      const [due] = [...this.timers].filter(({ at }) => at <= end).sort((a, b) => a.at - b.at);
      this.#now = due?.at ?? end;
      if (!due) return;
      due.cancel();
      due.callback();
    }
  }
}

/** A socket whose far end is the fuzzer. It reads in pieces of any size. */
export class FedSocket {
  closed = false;
  /** What was wrong with the bytes that were written, which have to be frames whatever was fed. */
  fault;
  #dice;
  #onFrame;
  #input = [];
  #output = new FrameReader();
  #wake;

  constructor(dice, onFrame) {
    this.#dice = dice;
    this.#onFrame = onFrame;
  }

  feed(bytes) {
    if (bytes.length > 0) this.#input.push(bytes);
    this.#wake?.();
  }

  async read(into) {
    while (!this.closed && this.#input.length === 0) await new Promise((go) => this.#wake = go);
    if (this.closed) return null;
    const most = this.#dice.chance(0.8) ? into.length : 1 + this.#dice.below(into.length);
    const part = this.#input[0].subarray(0, most);
    into.set(part);
    if (part.length === this.#input[0].length) this.#input.shift();
    else this.#input[0] = this.#input[0].subarray(most);
    return part.length;
  }

  write(bytes) {
    if (this.closed) return Promise.reject(new Error("the link is closed"));
    try {
      assert.ok(bytes.length > 0, "an empty write");
      this.#output.read(bytes, bytes.length, { take: this.#onFrame });
    } catch (error) {
      this.fault ??= error;
    }
    return Promise.resolve(bytes.length);
  }

  [Symbol.dispose]() {
    this.closed = true;
    this.#wake?.();
  }
}

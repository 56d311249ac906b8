/** Virtual time, seeded chance, and processes that can crash. */

export class Chance {
  #state;

  constructor(seed) {
    this.#state = Math.imul(seed + 1, 0x9e3779b1);
  }

  /** From 0 up to but not including 1. */
  next() {
    let mixed = this.#state = this.#state + 0x9e3779b9 | 0;
    mixed = Math.imul(mixed ^ mixed >>> 16, 0x21f0aaad);
    mixed = Math.imul(mixed ^ mixed >>> 15, 0x735a2d97);
    return ((mixed ^ mixed >>> 15) >>> 0) / 2 ** 32;
  }

  hit(probability) {
    return this.next() < probability;
  }

  below(bound) {
    return Math.floor(this.next() * bound);
  }

  /** Below `bound`, with every order of magnitude about as likely. */
  scale(bound) {
    return Math.floor(bound ** this.next()) - 1;
  }

  pick(items) {
    return items[this.below(items.length)];
  }
}

export class World {
  now = 0;
  chance;
  /** How often each kind of thing has happened. */
  counts = {};
  #trace;
  /** Latest first, so that the next is at the end. */
  #events = [];

  constructor(seed, trace) {
    this.chance = new Chance(seed);
    this.#trace = trace;
  }

  /** Counts something that has happened, and traces it with its details. */
  note(kind, ...details) {
    this.counts[kind] = (this.counts[kind] ?? 0) + 1;
    this.#trace?.([this.now.toFixed(1).padStart(9), `${kind}:`, ...details].join(" "));
  }

  after(ms, callback) {
    const event = { at: this.now + ms, callback };
    let index = this.#events.length;
    while (index > 0 && this.#events[index - 1].at <= event.at) index--;
    if (ms !== Infinity) this.#events.splice(index, 0, event);
    return { cancel: () => event.callback = undefined };
  }

  sleep(ms) {
    return new Promise((resolve) => this.after(ms, resolve));
  }

  async until(condition, everyMs = 300) {
    while (!condition()) await this.sleep(everyMs);
  }

  /** Runs until `promise` settles and no event is left. Throws if that takes over `limitMs`. */
  async run(promise, limitMs) {
    let settled = false, failed = false;
    promise.then(() => settled = true, () => failed = true);
    while (true) {
      await new Promise(setImmediate);
      while (this.#events.length > 0 && !this.#events.at(-1).callback) this.#events.pop();
      const event = this.#events.pop();
      if (failed || (settled && !event)) return await promise;
      if (!event || event.at > limitMs) {
        throw new Error(
          settled
            ? "timers are still running after everything was closed"
            : `stuck at ${Math.round(this.now)} ms`,
        );
      }
      this.now = event.at;
      event.callback();
    }
  }
}

/** One run of a program. After `crash`, nothing that it waits for ever happens. */
export class Process {
  alive = true;
  runtime;
  #onCrash = new Set();
  #timers = new Set();
  #world;

  constructor(world, network) {
    this.#world = world;
    this.runtime = {
      clock: {
        now: () => world.now,
        date: () => 1e12 + world.now,
        after: (ms, callback) => this.after(ms, callback),
      },
      random: (bytes) => bytes.map(() => world.chance.below(256)),
      transport: network.transportFor(this),
    };
  }

  after(ms, callback) {
    const timer = this.#world.after(this.alive ? ms : Infinity, () => {
      this.#timers.delete(timer);
      callback();
    });
    this.#timers.add(timer);
    return { cancel: () => this.#timers.delete(timer) && timer.cancel() };
  }

  sleep(ms) {
    return new Promise((resolve) => this.after(ms, resolve));
  }

  onCrash(callback) {
    this.#onCrash.add(callback);
  }

  crash() {
    this.alive = false;
    for (const timer of this.#timers) timer.cancel();
    for (const callback of this.#onCrash) callback();
  }
}

/** The way from one user of a store to its disk and back. Either leg takes time. */

export class StoreClosedError extends Error {}

export class StoreLine {
  closed = false;
  #disk;
  #process;
  #requests;
  #replies;

  constructor(disk, process) {
    this.#disk = disk;
    this.#process = process;
  }

  /** Runs `operation` at the disk. A crash can come before it, or between it and its reply. */
  async call(operation) {
    if (this.closed) throw new StoreClosedError("the store is closed");
    await (this.#requests = this.#travel(this.#requests));
    try {
      return operation();
    } finally {
      await this.reply();
    }
  }

  /** Logs that are at the disk, as this user sees them. */
  reach(logs) {
    const names = Object.getOwnPropertyNames(logs.constructor.prototype);
    const remote = (name) => (...args) => this.call(() => logs[name](...args));
    return {
      ...Object.fromEntries(names.map((name) => [name, remote(name)])),
      watch: (name, onChange) => {
        let isWatching = true;
        const wake = () => this.reply().then(() => isWatching && !this.closed && onChange());
        const stop = logs.watch(name, wake);
        wake();
        return () => (isWatching = false, stop());
      },
    };
  }

  /** Resolves when word from the disk would arrive. */
  reply() {
    return this.#replies = this.#travel(this.#replies);
  }

  async #travel(previous) {
    const disk = this.#disk, process = this.#process;
    await process.sleep(disk.world.chance.scale(15));
    // A shared store is behind one connection, which keeps its order.
    if (!disk.shared) return;
    await previous;
    while (disk.isCutOff(process)) await process.sleep(50);
  }
}

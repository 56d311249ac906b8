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

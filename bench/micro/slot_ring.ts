/** The layout that `ProducerBuffer` replaces: a ring of items, and a map from ID to slot. */
export class SlotRing<T extends { id: number }> implements Iterable<T> {
  readonly #items: (T | undefined)[];
  readonly #slots = new Map<number, number>();
  #next = 0;

  constructor(capacity: number) {
    this.#items = new Array(capacity).fill(undefined);
  }

  push(id: number, item: T): void {
    if (!Number.isSafeInteger(id)) throw new RangeError(`id is ${id}; it must be a safe integer`);
    if (this.#slots.has(id)) return;
    const oldest = this.#items[this.#next];
    if (oldest) this.#slots.delete(oldest.id);
    this.#items[this.#next] = item;
    this.#slots.set(id, this.#next);
    if (++this.#next === this.#items.length) this.#next = 0;
  }

  get(id: number): T | undefined {
    const slot = this.#slots.get(id);
    return slot === undefined ? undefined : this.#items[slot];
  }

  clear(): void {
    this.#items.fill(undefined);
    this.#slots.clear();
    this.#next = 0;
  }

  /** Not a generator, which would be slower for reasons that are no part of the layout. */
  [Symbol.iterator](): Iterator<T> {
    const items = this.#items;
    let left = this.#slots.size;
    let slot = left === items.length ? this.#next : 0;
    return {
      next() {
        if (left-- <= 0) return { done: true, value: undefined };
        if (slot === items.length) slot = 0;
        return { done: false, value: items[slot++]! };
      },
    };
  }
}

import { DEFAULTS } from "../../limits.ts";

const FIRST_RING_LENGTH = 8;

/**
 * The most recent items of a producer, by ID. It is a `Map` of the items and a compact ring of their
 * IDs, so that eviction reads one number and never touches an item.
 *
 * ```ts
 * const recent = new ProducerBuffer<string>(2);
 * recent.push(1, "a");
 * recent.push(2, "b");
 * recent.push(3, "c");
 * console.log([...recent]); // ["b", "c"]
 * ```
 */
export class ProducerBuffer<T> implements Iterable<T> {
  readonly #capacity: number;
  readonly #items = new Map<number, T>();
  /** Grows with use, so that a large capacity costs nothing until it is needed. */
  #ring: number[] = [];
  #oldest = 0;

  /** `capacity` is how many items it holds before it evicts. */
  constructor(capacity: number = DEFAULTS.producerBufferCapacity) {
    if (!Number.isSafeInteger(capacity) || capacity < 1) {
      throw new RangeError(`capacity is ${capacity}; it must be a positive integer`);
    }
    this.#capacity = capacity;
  }

  /** How many items it holds. */
  get size(): number {
    return this.#items.size;
  }

  /** Adds an item, and evicts the oldest if it is full. An ID that it already holds is ignored. */
  push(id: number, item: T): void {
    if (!Number.isSafeInteger(id)) throw new RangeError(`id is ${id}; it must be a safe integer`);
    if (this.#items.has(id)) return;
    if (this.size === this.#capacity) this.evict();
    else if (this.size === this.#ring.length) this.#grow();
    const slot = this.#oldest + this.size;
    this.#ring[slot < this.#ring.length ? slot : slot - this.#ring.length] = id;
    this.#items.set(id, item);
  }

  /** The item with this ID, if it still holds it. */
  get(id: number): T | undefined {
    return this.#items.get(id);
  }

  /** The item that would be evicted next. */
  get oldest(): T | undefined {
    return this.size === 0 ? undefined : this.#items.get(this.#ring[this.#oldest]);
  }

  /** Removes the oldest item, if there is one. */
  evict(): void {
    if (!this.#items.delete(this.#ring[this.#oldest])) return;
    if (++this.#oldest === this.#ring.length) this.#oldest = 0;
  }

  /** Removes every item, and keeps the ring for reuse. */
  clear(): void {
    this.#items.clear();
    this.#oldest = 0;
  }

  /** Yields the items, oldest first. */
  [Symbol.iterator](): IterableIterator<T> {
    return this.#items.values();
  }

  #grow(): void {
    const ring = this.#ring;
    const room = Math.min(this.#capacity - ring.length, ring.length || FIRST_RING_LENGTH);
    this.#ring = ring.slice(this.#oldest).concat(
      ring.slice(0, this.#oldest),
      new Array(room).fill(0),
    );
    this.#oldest = 0;
  }
}

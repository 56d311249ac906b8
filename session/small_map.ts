/** A `Map` in a third of the memory, for as long as it has two entries at most. */
export class SmallMap<Key, Value extends object> {
  #firstKey: Key | undefined;
  #first: Value | undefined;
  #secondKey: Key | undefined;
  #second: Value | undefined;
  /** Once there has been a third, it has them all. */
  #map: Map<Key, Value> | undefined;

  get size(): number {
    return this.#map?.size ??
      Number(this.#first !== undefined) + Number(this.#second !== undefined);
  }

  get(key: Key): Value | undefined {
    if (key === this.#firstKey) return this.#first;
    return key === this.#secondKey ? this.#second : this.#map?.get(key);
  }

  has(key: Key): boolean {
    return this.get(key) !== undefined;
  }

  set(key: Key, value: Value): void {
    if (this.#map) this.#map.set(key, value);
    else if (key === this.#firstKey || this.size === 0) this.#setFirst(key, value);
    else if (key === this.#secondKey || this.size === 1) this.#setSecond(key, value);
    else {
      this.#map = new Map([...this.keys()].map((kept) => [kept, this.get(kept)!])).set(key, value);
      this.#setFirst();
      this.#setSecond();
    }
  }

  delete(key: Key): boolean {
    if (this.#map || !this.has(key)) return this.#map?.delete(key) ?? false;
    if (key === this.#firstKey) this.#setFirst(this.#secondKey, this.#second);
    this.#setSecond();
    return true;
  }

  /** In the order of insertion. A change during the loop may or may not show. */
  keys(): Iterable<Key> {
    return this.#map?.keys() ?? [this.#firstKey!, this.#secondKey!].slice(0, this.size);
  }

  values(): Iterable<Value> {
    return this.#map?.values() ?? [this.#first!, this.#second!].slice(0, this.size);
  }

  #setFirst(key?: Key, value?: Value): void {
    this.#firstKey = key;
    this.#first = value;
  }

  #setSecond(key?: Key, value?: Value): void {
    this.#secondKey = key;
    this.#second = value;
  }
}

const FIRST_SLOTS = 2;
/** An empty table keeps up to this many. */
const KEPT_SLOTS = 8;

/**
 * The calls in progress, by ID. IDs mostly come and go in order, so a call's slot is the end of its
 * ID, which is far quicker than a `Map`. One that stays until its slot is needed moves to a `Map`.
 */
export class CallTable<Call extends { readonly id: number | undefined }> {
  size = 0;
  #slots: (Call | undefined)[] = new Array(FIRST_SLOTS);
  #displaced: Map<number, Call> | undefined;

  get(id: number): Call | undefined {
    const call = this.#slots[this.#slotOf(id)];
    return call?.id === id ? call : this.#displaced?.get(id);
  }

  /** The call keeps its `id` until it is deleted. */
  add(call: Call): void {
    if (++this.size > this.#slots.length) {
      const old = this.#slots;
      this.#slots = new Array(2 * old.length);
      for (const kept of old) if (kept) this.#place(kept);
    }
    this.#place(call);
  }

  /** The call must be in the table. */
  delete(call: Call): void {
    const slot = this.#slotOf(call.id!);
    if (this.#slots[slot] === call) this.#slots[slot] = undefined;
    else this.#displaced!.delete(call.id!);
    if (--this.size > 0) return;
    this.#displaced = undefined;
    if (this.#slots.length > KEPT_SLOTS) this.#slots = new Array(KEPT_SLOTS);
  }

  /** Yields the calls in order of ID. It skips any that is added or deleted during the loop. */
  *[Symbol.iterator](): Generator<Call> {
    const ids = [...this.#slots, ...this.#displaced?.values() ?? []].flatMap((c) => c?.id ?? []);
    for (const id of ids.sort((a, b) => a - b)) {
      const call = this.get(id);
      if (call) yield call;
    }
  }

  #slotOf(id: number): number {
    return id & (this.#slots.length - 1);
  }

  #place(call: Call): void {
    const slot = this.#slotOf(call.id!);
    const old = this.#slots[slot];
    if (old) (this.#displaced ??= new Map()).set(old.id!, old);
    this.#slots[slot] = call;
  }
}

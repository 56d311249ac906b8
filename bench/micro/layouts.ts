import { DEFAULTS } from "../../limits.ts";
import { ProducerBuffer } from "../../mod.ts";
import { type Case, keep } from "./case.ts";
import { SlotRing } from "./slot_ring.ts";

interface Item {
  id: number;
}

type Layout = Pick<SlotRing<Item>, "push" | "get" | "clear"> & Iterable<Item>;

const CAPACITY = DEFAULTS.producerBufferCapacity;

const LAYOUTS: Record<string, () => Layout> = {
  "ProducerBuffer": () => new ProducerBuffer<Item>(CAPACITY),
  "Ring of items, map of slots": () => new SlotRing<Item>(CAPACITY),
};

export function layoutCases(): Case[] {
  // Twice the capacity, so that an item has been evicted by the time that it is pushed again.
  const items = Array.from({ length: 2 * CAPACITY }, (_, id) => ({ id }));
  const held = items.slice(0, CAPACITY);
  return Object.entries(LAYOUTS).flatMap(([variant, make]) => {
    const [evicting, full, cleared] = [make(), make(), make()];
    for (const item of held) full.push(item.id, item);
    const runs = {
      "Push with eviction"() {
        for (const item of items) evicting.push(item.id, item);
      },
      "Get"() {
        let sum = 0;
        for (let id = 0; id < CAPACITY; id++) sum += full.get(id)!.id;
        keep(sum);
      },
      "Fill, then clear"() {
        for (const item of held) cleared.push(item.id, item);
        cleared.clear();
      },
      "Iterate"() {
        let sum = 0;
        for (const item of full) sum += item.id;
        keep(sum);
      },
    };
    return Object.entries(runs).map(([row, run]) => {
      const operations = run === runs["Push with eviction"] ? items.length : CAPACITY;
      return { table: "Layout", row, variant, operations, run };
    });
  });
}

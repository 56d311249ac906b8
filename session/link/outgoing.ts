import { Scratch } from "../../codec/scratch.ts";
import type { Slab } from "../../codec/slab.ts";

/** The bytes of the write in progress. A write can outlast its session, so this knows of none. */
export class Outgoing {
  readonly gathered: Scratch = new Scratch();
  /** Present if they are written from where they lie. */
  slab: Slab | undefined;

  written(): void {
    this.gathered.clear();
    this.slab?.release();
    this.slab = undefined;
  }
}

/** Holdfast's codec, and the share of it that goes to its guards. */
import { encodeToArena } from "../../codec/cbor_x.ts";
import { checkValue } from "../../codec/check.ts";
import { ValueReader } from "../../codec/decode.ts";
import { encodeInto } from "../../codec/encode.ts";
import { inspect } from "../../codec/inspect.ts";
import { Scratch } from "../../codec/scratch.ts";
import { messagesOf } from "../roles/messages.ts";
import { type Case, keep } from "./case.ts";

const BATCH = 32;

const VALUES = {
  "64 B": new Uint8Array(64),
  "Small object": messagesOf("object").make(1000, false),
  "4 KiB": new Uint8Array(4096),
};

export function codecCases(): Case[] {
  return Object.entries(VALUES).flatMap(([row, value]) => {
    const scratch = new Scratch();
    for (let i = 0; i < BATCH; i++) encodeInto(value, scratch, Infinity);
    const bytes = scratch.finish();
    const runs = {
      "Encode"() {
        scratch.reserve(bytes.length);
        for (let i = 0; i < BATCH; i++) encodeInto(value, scratch, Infinity);
        scratch.clear();
      },
      "Inspect alone"() {
        for (let i = 0; i < BATCH; i++) keep(inspect(value));
      },
      "cbor-x encode alone"() {
        for (let i = 0; i < BATCH; i++) keep(encodeToArena(value));
      },
      "Decode"() {
        for (const reader = new ValueReader(bytes); !reader.done;) keep(reader.next());
      },
      "Check alone"() {
        for (let at = 0; at < bytes.length;) at = checkValue(bytes, at);
      },
    };
    return Object.entries(runs).map(([variant, run]) => (
      { table: "Codec", row, variant, operations: BATCH, run }
    ));
  });
}

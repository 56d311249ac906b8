/**
 * A store on Valkey Cluster is a fixed number of partitions, each a whole store under a hash tag of
 * its own. The tags, and how a name finds its partition, are part of the stored format.
 */
import { createHash } from "node:crypto";

/** The tag at index N has the slot 256 N + 128, so equal ranges of slots get equal shares. */
const TAGS = ("53t j3j if5 kec 574 74b akm 6bk 96a frw 0ip oin d1i 38o 0m0 xw he6 box 40w c9q " +
  "hav 7ah 447 67a 1js fcu 0xr m5 1n3 3me e2j iu 712 52d cmk 4dm 75r h5l 02bb ice 3y7 1za 2k6 " +
  "8ax wu7 931 yg 8e8 7d8 5gn 621 41g jc0 qkn 66q i6o 3h5 1kc 2z4 0yb 3lu des he 802").split(" ");

export const SLOTS: number[] = TAGS.map((_, index) => 256 * index + 128);

/** What starts the keys of each partition. */
export function partitionPrefixes(prefix: string): string[] {
  return TAGS.map((tag) => `${prefix}{${tag}}:`);
}

/** For the key of a session, and the name of a group, feed or user. */
export function partitionOf(name: string): number {
  return createHash("sha1").update(name).digest()[0] % TAGS.length;
}

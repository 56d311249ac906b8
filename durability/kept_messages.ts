import { HoldfastError, type Unacknowledged, type UnacknowledgedMessage } from "../errors.ts";
import { frameOf, readDataHeader } from "../codec/frame.ts";
import { COPY, returnsOf, Unpacker } from "../session/lanes/hand_back.ts";
import { costOf } from "../session/lanes/lane.ts";
import type { Sender } from "../session/lanes/sender.ts";
import type { Committer } from "./committer.ts";
import { SENDER_PREFIX } from "./records.ts";

/** A lost session's undelivered messages, one channel after another, read a page at a time. */
export function keptMessages(
  senders: Sender[],
  committer: Committer,
  readPage: (log: string, from: number) => Promise<Uint8Array[]>,
): Unacknowledged {
  const lanes = senders.filter((sender) => sender.returnable > 0).map((sender) => (
    { ...returnsOf(sender), log: SENDER_PREFIX + sender.lane, count: sender.returnable }
  ));
  return {
    length: lanes.reduce((sum, lane) => sum + lane.count, 0),
    async *[Symbol.asyncIterator](): AsyncGenerator<UnacknowledgedMessage> {
      await committer.committed();
      for (const lane of lanes) {
        const { channel, log } = lane;
        const unpacker = new Unpacker(lane);
        for (let from = 0, left = lane.count; left > 0;) {
          const entries = await readPage(log, from);
          if (entries.length === 0) {
            throw new HoldfastError(`${left} undelivered messages are no longer in the store`);
          }
          for (const frame of entries.map(frameOf)) {
            const header = readDataHeader(frame);
            from = header.offset + costOf(frame);
            for (const value of unpacker.unpack(header, frame)) {
              if (value !== COPY && left-- > 0) yield { channel, value };
            }
          }
        }
      }
    },
  };
}

/** Turns the frames that a lost session kept back into messages. */
import { ValueReader } from "../../codec/decode.ts";
import {
  copyTail,
  DATA_HEADER_BYTES,
  type DataHeader,
  FrameType,
  type RawFrame,
} from "../../codec/frame.ts";
import type { Unacknowledged, UnacknowledgedMessage } from "../../errors.ts";
import { lastOf, messagesOf, type OutFrame } from "./out_frame.ts";
import { dataTypeOf, payloadBytes } from "./lane.ts";
import type { Sender } from "./sender.ts";

/** Stands for a message that is not handed back. */
export const COPY: unique symbol = Symbol();

/** What a lane has to hand back, as it stands now. */
export function returnsOf({ name, acknowledged, copies, unwanted }: Sender): Returns {
  const letters = new Set(copies?.positions.keys());
  const isCopy = (position: number) => letters.has(position) || !!unwanted?.has(position);
  return { channel: name as string, acknowledged, isCopy };
}

interface Returns {
  channel: string;
  acknowledged: number;
  isCopy(position: number): boolean;
}

/** Decodes one lane's frames, given in order, and leaves out the acknowledged messages. */
export class Unpacker {
  readonly #lane: Returns;
  #joining: Uint8Array | undefined;

  constructor(lane: Returns) {
    this.#lane = lane;
  }

  /** Yields the messages that this frame completes. */
  *unpack(header: DataHeader, frame: RawFrame): Generator<unknown> {
    const type = dataTypeOf(header);
    const { acknowledged, isCopy } = this.#lane;
    if (type === FrameType.END || lastOf(header) <= acknowledged) return;
    // The application gets views, so they must not be of a pooled slab.
    let bytes = copyTail(frame, DATA_HEADER_BYTES);
    if (type !== FrameType.MESSAGES) {
      if (type === FrameType.HEAD) this.#joining = new Uint8Array(header.count);
      this.#joining!.set(bytes, this.#joining!.length - header.count);
      if (header.count > payloadBytes(frame)) return;
      bytes = this.#joining!;
    }
    const reader = new ValueReader(bytes);
    for (let position = header.first; !reader.done; position++) {
      const value = reader.next();
      if (position >= acknowledged) yield isCopy(position) ? COPY : value;
    }
  }
}

/** The size of the largest message that a sender still has to deliver, as far as it can tell. */
export function largestKept(sender: Sender): number {
  if (sender.log?.isInMemory === false) return sender.largest;
  let largest = 0;
  for (const frame of sender.keptFrames()) {
    let position = frame.first;
    for (const { size } of messagesOf(frame)) {
      if (position++ >= sender.acknowledged) largest = Math.max(largest, size);
    }
  }
  return largest;
}

interface Kept extends Returns {
  frames: OutFrame[];
}

/** Messages that were sent on one channel with none on another between them. */
interface Run {
  run: number;
  count: number;
  channel: string;
  values: Iterator<unknown>;
}

/** The undelivered messages of these channels, in the order in which they were sent. */
export function handBack(senders: Sender[]): Unacknowledged {
  const messages = undelivered({ channelSenders: senders });
  return {
    length: senders.reduce((sum, sender) => sum + sender.returnable, 0),
    async *[Symbol.asyncIterator](): AsyncGenerator<UnacknowledgedMessage> {
      yield* messages;
    },
  };
}

/** The same, for a caller that cannot wait between them. */
export function undelivered(
  { channelSenders: senders }: { channelSenders: Sender[] },
): Iterable<UnacknowledgedMessage> {
  const kept = senders.filter((sender) => sender.returnable > 0).map((sender) => ({
    ...returnsOf(sender),
    // Retained for good, because the session may still be running.
    frames: sender.keptFrames().map((frame) => (frame.slab.retain(), frame)),
  }));
  return {
    *[Symbol.iterator](): Generator<UnacknowledgedMessage> {
      const runs = kept.flatMap(runsOf).sort((a, b) => a.run - b.run);
      for (const { channel, count, values } of runs) {
        for (let left = count; left > 0; left--) {
          const { value } = values.next();
          if (value !== COPY) yield { channel, value };
        }
      }
    },
  };
}

function runsOf(kept: Kept): Run[] {
  const { channel, acknowledged, frames } = kept;
  const values = (function* () {
    const unpacker = new Unpacker(kept);
    for (const frame of frames) yield* unpacker.unpack(frame, frame);
  })();
  const runs: Run[] = [];
  for (const frame of frames) {
    const type = dataTypeOf(frame);
    if (type === FrameType.MORE || type === FrameType.END) continue;
    // Pairs of a message's index in the frame and the run that starts there, and then the end.
    const marks = [0, frame.run, ...frame.laterRuns ?? [], lastOf(frame) - frame.first];
    for (let at = 0; at + 2 < marks.length; at += 2) {
      const count = marks[at + 2] - Math.max(marks[at], acknowledged - frame.first);
      if (count > 0) runs.push({ run: marks[at + 1], count, channel, values });
    }
  }
  return runs;
}

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { decode } from "../../codec/decode.ts";
import { isData, isLossy, isUnhurried, numberAt, typeOf } from "./frames.ts";

const CALL_LANE = 1;
const POSITION = 9;
const MILESTONES = ["HELLO", "WELCOME", "REJECT", "SYNC", "CLOSING", "DONE", "BYE"];
const MAPS = ["HELLO", "WELCOME", "REJECT", "BYE"];
const FIELDS = [
  ...["reason", "elsewhere", "unloaded", "fastReceipts"],
  ...["maxSessionBytes", "maxChannels", "maxCalls"],
  ...["retries", "user", "final", "renew"],
];
/** Only a peer that said `fastReceipts` is asked for receipts more often than this. */
const SLOW_PACE = 128 * 1024;

/**
 * What one side has said so far, apart from how it was cut into frames. A place on a lane is a
 * **mark**: a count of messages, in which part of a split one is a fraction and the end is one more.
 */
export class Progress {
  #lanes = new Map();
  #acks = new Map();
  #names = new Map();
  #milestones = new Set();
  #handshakes = [];
  #origin;
  /** The optional fields that it has sent, with their values. A later release may send more. */
  fields = new Set();
  /** What a receipt on this link would say. */
  linkBytes = 0;

  startLink() {
    this.#milestones.clear();
    this.linkBytes = 0;
  }

  add(frame) {
    const type = typeOf(frame);
    if (MILESTONES.includes(type)) this.#milestones.add(type);
    if (type === "PACE" && numberAt(frame, 0) < SLOW_PACE) this.#milestones.add("a fast PACE");
    if (MAPS.includes(type)) this.#addFields(type, decode(frame.subarray(5)));
    if (type === "HELLO" || type === "WELCOME") this.#handshakes.push(decode(frame.subarray(5)));
    else this.linkBytes += frame.length;
    if (type === "OPEN") this.#names.set(numberAt(frame, 0), decode(frame.subarray(13)));
    if (type === "ACK") this.#acks.set(numberAt(frame, 0), numberAt(frame, 3));
    if (isUnhurried(frame)) this.fields.add("an unhurried frame");
    if (isData(frame)) this.#addData(type, frame);
  }

  /** Something that `other` has said and this side has not, if there is any. */
  lacks(other) {
    for (const type of other.#milestones) if (!this.#milestones.has(type)) return type;
    for (const [lane, name] of other.#names) if (!this.#names.has(lane)) return `OPEN of ${name}`;
    for (const [lane, credit] of other.#acks) {
      if ((this.#acks.get(lane) ?? 0) < credit) return `credit ${credit} on lane ${lane}`;
    }
    for (const lane of other.#lanes.keys()) {
      const { mark } = other.#framesOn(lane).at(-1);
      if (this.#framesOn(lane).at(-1).mark < mark) return `mark ${mark} on lane ${lane}`;
    }
  }

  /** The ends of this side's frames that lie on or around `other`'s offset. */
  offsetsAround(other, lane, offset) {
    const { mark } = other.#framesOn(lane).find(({ end }) => end === offset);
    const frames = this.#framesOn(lane);
    return {
      before: frames.findLast((frame) => frame.mark <= mark).end,
      after: frames.find((frame) => frame.mark >= mark).end,
    };
  }

  /** What a peer's application would make of it all. */
  get meaning() {
    const [first] = this.#handshakes;
    const handshakes = this.#handshakes.map((terms) => ({
      resume: terms.resume,
      credentials: terms.credentials,
      isSameSession: terms.id === first.id && `${terms.secret}` === `${first.secret}`,
      types: [
        ...["version", "id", "secret", "heartbeatMs", "resumeTimeoutMs"],
        ...["windowBytes", "maxMessageBytes"],
      ].map((key) => typeof terms[key]),
    }));
    const lanes = new Map();
    for (const [lane, frames] of this.#lanes) {
      const payloads = frames.map(({ payload }) => payload);
      const values = decode(Buffer.concat([Buffer.of(0x9f), ...payloads, Buffer.of(0xff)]));
      // Envelopes name their calls, so those of different calls may come in any order.
      if (lane === CALL_LANE) {
        // A position and an outbox's name are random.
        for (const envelope of values) {
          if (envelope[0] === POSITION) envelope[2] = typeof envelope[2];
          if (envelope[2] === "holdfast/queued") envelope[6] = typeof envelope[6];
        }
        values.sort((a, b) => `${a.slice(0, 3)}` < `${b.slice(0, 3)}` ? -1 : 1);
      }
      // A feed's cursors are random.
      for (const item of values) if (item?.cursor) item.cursor = typeof item.cursor;
      // How many are dropped depends on batching, but the newest never is.
      lanes.set(lane, frames.some(({ lossy }) => lossy) ? { newest: values.at(-1) } : values);
    }
    return { handshakes, names: this.#names, lanes };
  }

  #addFields(type, map) {
    for (const key of FIELDS) if (key in map) this.fields.add(`${type} ${key}: ${map[key]}`);
    if (typeof map.origin !== "string") return;
    const isResume = this.#origin !== undefined;
    this.#origin ??= map.origin;
    if (map.origin === this.#origin) this.fields.add(`origin${isResume ? ", the same again" : ""}`);
  }

  #framesOn(lane) {
    return this.#lanes.get(lane) ?? [{ end: 0, mark: 0, payload: Buffer.alloc(0) }];
  }

  #addData(type, frame) {
    const [lane, offset, first] = [0, 1, 2].map((index) => numberAt(frame, index));
    const [count, payload, lossy] = [frame.readUInt32BE(29), frame.subarray(33), isLossy(frame)];
    const frames = this.#framesOn(lane);
    const last = frames.at(-1);
    if (offset < last.end) return;
    if (!lossy) assert.deepEqual([offset, first], [last.end, Math.floor(last.mark)]);
    const size = type === "HEAD" ? count : last.size;
    let mark = first + 1;
    if (type === "MESSAGES") mark = first + count;
    else if (type !== "END") mark -= (count - payload.length) / size;
    const end = offset + 256 + payload.length;
    this.#lanes.set(lane, [...frames, { end, mark, size, payload, lossy }]);
  }
}

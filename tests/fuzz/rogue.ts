/** A peer that follows the protocol closely enough to get deep into a session, and then lies. */
import { ValueReader } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import {
  copyTail,
  DATA_HEADER_BYTES,
  FrameType,
  isData,
  LOSSY,
  MAGIC,
  messagesIn,
  readDataHeader,
  readField,
  typeOf,
  UNHURRIED,
} from "../../codec/frame.ts";
import { FRAME_COST, MIN_PART_BYTES } from "../../limits.ts";
import { FOLLOW, inputLane, Kind, outputLane, QUEUED } from "../../endpoint/calls/envelope.ts";
import { dataFrame, frame, hex, join, TERMS, TICKET } from "../support/wire.ts";

const EDGES = [0, 1, 255, 65_536, 2 ** 24 + 1, 2 ** 31, 2 ** 32 - 1, 2 ** 32, 2 ** 53 - 1, 2 ** 53];
const ODD_VALUES = [
  undefined,
  null,
  -1,
  0.5,
  NaN,
  Infinity,
  2n ** 70n,
  "",
  "__proto__",
  [],
  {},
  true,
  new Map(),
  new Date(0),
  hex("00"),
  { toString: 1, valueOf: 1 },
];
const MESSAGES = [...ODD_VALUES, { cursor: "a.1" }, { cursor: "a.2" }, { cursor: 3 }];
const ODD_CBOR = [
  "9f",
  "ff",
  "d81c81d81d00",
  "d8338480808000",
  "5affffffff",
  "81".repeat(200),
  "a1a000",
];
const OPTIONAL_FIELDS = {
  maxSessionBytes: 400_000,
  maxChannels: 3,
  maxCalls: 2,
  fastReceipts: true,
  origin: "rogue",
  retries: true,
  user: "a tag",
};
const START = { offset: 0, first: 0 };

export class Rogue {
  #dice;
  #lieShare;
  /** Where its own lanes stand, and where those of the other side do. */
  #lanes = [{ ...START }, { ...START }];
  #seen = [{ ...START }, { ...START }];
  #names = new Set();
  /** What it may follow a feed from: the last cursor that it was sent, or none. */
  #cursor;
  #revision;
  /** The turn of its last queued call. */
  #turn = 0;

  constructor(dice) {
    this.#dice = dice;
    this.#lieShare = dice.pick([0, 0.0003, 0.001, 0.003, 0.01, 0.1]);
    this.#revision = dice.pick([undefined, 1, 2, 2, 2, 99]);
  }

  /** Keeps track of what the other side sends, and throws if its messages are not valid. */
  hear(raw) {
    if (typeOf(raw) === FrameType.OPEN) this.#seen[readField(raw, 0)] ??= { ...START };
    if (!isData(typeOf(raw))) return;
    const header = readDataHeader(raw);
    const payload = copyTail(raw, DATA_HEADER_BYTES);
    this.#seen[header.lane] = {
      offset: header.offset + FRAME_COST + payload.length,
      first: header.first + messagesIn(header, payload.length),
    };
    if ((header.type & ~LOSSY) !== FrameType.MESSAGES) return;
    const reader = new ValueReader(payload);
    while (!reader.done) this.#cursor = reader.next()?.cursor ?? this.#cursor;
  }

  /** The opening of a link: the handshake, and where it stands. */
  greeting(type, resume) {
    const windowBytes = this.#dice.pick([1, 2_000, TERMS.windowBytes]);
    const optional = Object.entries(OPTIONAL_FIELDS).filter(() => this.#dice.chance(0.3));
    const revision = this.#revision;
    const fields = [
      ...Object.entries({ ...TERMS, ...TICKET, resume, windowBytes, revision }),
      ...optional,
    ];
    if (type === FrameType.WELCOME && this.#dice.chance(0.05)) {
      type = FrameType.REJECT;
      fields.push(["reason", "unavailable"], ["message", ""], ["elsewhere", true]);
    }
    const value = Object.fromEntries(fields.map(([key, value]) => [key, this.#value(value)]));
    const acks = this.#seen.map((_, lane) => this.#ack(lane)).filter(Boolean);
    const sync = this.#control(FrameType.SYNC, [this.#seen.length - 1]);
    return join(this.#bytes(MAGIC), this.#control(type, [], value), ...acks, sync);
  }

  /** Its next move. */
  next() {
    const dice = this.#dice;
    const anyLane = () => dice.below(this.#lanes.length);
    const ownCall = () => Math.max(0, this.#lanes[1].first - 1 - dice.below(3));
    const theirCall = () => dice.below(this.#seen[1].first + 1);
    const call = (...envelope) => this.#data(1, [envelope.map((field) => this.#value(field))]);
    const request = () => call(Kind.REQUEST, ...dice.pick(this.#requests()), { trace: 1 });
    const follow = () => {
      const after = dice.pick([undefined, this.#cursor, this.#cursor, "a.1", "1".repeat(2_000)]);
      return call(
        Kind.REQUEST,
        1,
        FOLLOW,
        0,
        {},
        dice.pick(["feed", "feed", "who", "echo"]),
        after,
        ...dice.pick([[], [], ["before "], [this.#cursor]]),
      );
    };
    const queued = () => {
      const previous = dice.pick([null, this.#turn, this.#turn, 0]), turn = ++this.#turn;
      const method = dice.pick(["once", "once", "once", "wait", "count"]);
      return call(Kind.REQUEST, 0, QUEUED, 1, {}, method, "outbox", turn, turn, previous);
    };
    const rejected = () => {
      const lane = dice.below(this.#seen.length);
      return call(
        Kind.REJECTED,
        lane,
        dice.below(this.#seen[lane].first + 1),
        "",
        encode(1),
        "no",
        "E_NO",
      );
    };
    const messages = () => this.#data(anyLane(), this.#messages());
    const ack = () => this.#ack(dice.below(this.#seen.length));
    const rare = [
      () => this.#control(FrameType.CLOSING),
      () =>
        this.#control(FrameType.BYE, [], {
          reason: dice.pick(["closed", "aborted", "new"]),
          message: this.#value(""),
          unloaded: this.#value(dice.chance(0.3)),
        }),
      () => this.#part(FrameType.HEAD, anyLane(), dice.pick(EDGES), new Uint8Array(MIN_PART_BYTES)),
      () => this.#control(FrameType.DONE),
      () => call(Kind.RESTARTED, theirCall()),
      () => call(Kind.DECLINED, theirCall()),
      () => call(Kind.STOPPED, theirCall()),
      rejected,
    ];
    return dice.pick(
      dice.chance(0.02) ? rare : [
        ...[request, request, follow, queued, messages, messages, messages, ack, ack, ack],
        () => this.#open(dice.pick(["a", "b", "unread"])),
        () => this.#open(inputLane(ownCall())),
        () => this.#open(outputLane(theirCall())),
        () => this.#end(anyLane()),
        () => call(Kind.POSITION, theirCall(), "before ", dice.pick([undefined, "a.1"])),
        () => call(Kind.CANCEL, ownCall()),
        () => call(dice.pick([Kind.RESULT, Kind.FAILURE, Kind.READY]), theirCall(), "text", 7, {}),
        () => this.#control(FrameType.PACE, [dice.pick(EDGES.slice(0, -1))]),
        () => this.#control(FrameType.WANT, [anyLane(), dice.below(50)]),
        () =>
          this.#control(dice.pick([FrameType.PING, FrameType.PONG, FrameType.RECEIPT, 0x80]), [
            2 ** 30,
          ]),
      ],
    )() ?? hex("");
  }

  #requests() {
    return [[0, "echo", 1], [0, "wait", 1], [1, "count", 30], [2, "collect", 0], [3, "each", 0], [
      this.#dice.below(4),
      this.#dice.pick(["echo", "count", "each", "toString"]),
      3,
    ]];
  }

  #messages() {
    if (this.#dice.chance(0.1)) return [new Uint8Array(3 * MIN_PART_BYTES)];
    return Array.from({ length: 1 + this.#dice.below(4) }, () => this.#dice.pick(MESSAGES));
  }

  #ack(lane) {
    const { offset, first } = this.#seen[lane];
    return this.#control(FrameType.ACK, [lane, offset, first, offset]);
  }

  #open(name) {
    if (this.#names.has(name) && !this.#lies()) return;
    this.#names.add(name);
    return this.#control(FrameType.OPEN, [this.#lanes.push({ ...START }) - 1], name);
  }

  #end(lane) {
    if ((lane === 1 || this.#lanes[lane].ended) && !this.#lies()) return;
    this.#lanes[lane].ended = true;
    return this.#part(FrameType.END, lane, this.#dice.below(2), hex(""));
  }

  #data(lane, values) {
    const misfit = this.#lanes[lane].ended ||
      (lane === 1 && !(values[0]?.length >= 2 && Array.isArray(values[0])));
    if (misfit && !this.#lies()) return;
    const bytes = join(...values.map((value) => this.#encode(value)));
    if (values.length > 1 || bytes.length <= MIN_PART_BYTES) {
      return this.#part(FrameType.MESSAGES, lane, values.length, bytes);
    }
    const parts = [];
    for (let at = 0; at < bytes.length; at += MIN_PART_BYTES) {
      const type = at === 0 ? FrameType.HEAD : FrameType.MORE;
      parts.push(
        this.#part(type, lane, bytes.length - at, bytes.subarray(at, at + MIN_PART_BYTES)),
      );
    }
    return join(...parts);
  }

  #part(type, lane, count, payload) {
    const state = this.#lanes[lane];
    if (this.#lies()) {
      // As if messages had been dropped, which only a channel may do.
      type |= LOSSY;
      state.first += 5;
      state.offset += 5 * FRAME_COST;
    }
    if (type === FrameType.MESSAGES && this.#dice.chance(0.02)) type |= UNHURRIED;
    const header = { type, lane, offset: state.offset, first: state.first, count };
    state.offset += FRAME_COST + payload.length;
    state.first += messagesIn({ ...header, type: type & ~UNHURRIED }, payload.length);
    for (const key in header) header[key] = this.#number(header[key]);
    return this.#bytes(dataFrame(header, payload));
  }

  #control(type, fields = [], ...value) {
    const [sentType, ...numbers] = [type, ...fields].map((field) => this.#number(field));
    return this.#bytes(frame(sentType, numbers, ...value.map((value) => this.#encode(value))));
  }

  #lies() {
    return this.#dice.chance(this.#lieShare);
  }

  #number(honest) {
    if (!this.#lies()) return honest;
    return this.#dice.pick([
      honest + 1,
      Math.max(0, honest - 1),
      this.#dice.below(20),
      this.#dice.pick(EDGES),
    ]);
  }

  #value(honest) {
    return this.#lies() ? this.#dice.pick([...ODD_VALUES, ...EDGES]) : honest;
  }

  #encode(honest) {
    return this.#lies() ? hex(this.#dice.pick(ODD_CBOR)) : encode(this.#value(honest));
  }

  #bytes(honest) {
    if (!this.#lies()) return honest;
    const at = this.#dice.below(honest.length);
    const damaged = honest.with(at, this.#dice.below(256));
    return this.#dice.pick([damaged, honest.subarray(0, at), join(honest, honest), hex("")]);
  }
}

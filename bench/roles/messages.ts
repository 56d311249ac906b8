/** The messages that benchmarks send. Each is numbered, so that the receiver can check it. */

/** A number of bytes, or the small object. */
export type Payload = number | "object";

export interface Reading {
  id: number;
  kind: string;
  value: number;
  tags: string[];
}

export type Message = Uint8Array | Reading;

/** Numbered messages of one payload. The last of a run is marked, so the receiver can stop its clock. */
export interface Messages {
  make(id: number, last: boolean): Message;
  /** Throws unless this is message `id`. Returns whether it is the last of its run. */
  check(message: Message, id: number): boolean;
}

/** An object's size is that of its CBOR, roughly. */
export function sizeOf(payload: Payload): number {
  return payload === "object" ? 48 : payload;
}

export function idOf(message: Message): number {
  if (!(message instanceof Uint8Array)) return message.id;
  return message[0] | message[1] << 8 | message[2] << 16 | message[3] << 24;
}

/** Byte messages take turns in `buffers` buffers, so each stays intact for that many sends. */
export function messagesOf(payload: Payload, buffers = 1): Messages {
  return payload === "object" ? READINGS : byteMessages(payload, buffers);
}

const READINGS: Messages = {
  make: (id, last) => ({ id, kind: last ? "last" : "reading", value: 21.5, tags: ["a", "b"] }),
  check(message, id) {
    const reading = message as Reading;
    if (reading.id !== id || reading.value !== 21.5 || reading.tags.length !== 2) {
      throw new Error(`expected message ${id}, but got ${JSON.stringify(message)}`);
    }
    return reading.kind === "last";
  },
};

function byteMessages(size: number, buffers: number): Messages {
  const noise = new Uint8Array(size).map((_, i) => Math.imul(i, 0x9e3779b1) >>> 24);
  const ring = Array.from({ length: buffers }, () => noise.slice());
  return {
    make(id, last) {
      const bytes = ring[id % buffers];
      bytes[0] = bytes[size - 1] = id;
      bytes[1] = id >> 8;
      bytes[2] = id >> 16;
      bytes[3] = id >> 24;
      bytes[4] = last ? 1 : 0;
      return bytes;
    },
    check(message, id) {
      const bytes = message as Uint8Array;
      if (idOf(bytes) !== (id | 0) || bytes.length !== size || bytes[size - 1] !== bytes[0]) {
        throw new Error(
          `expected message ${id} of ${size} bytes, but got message ${idOf(bytes)} of ` +
            `${bytes.length} bytes, which ends in ${bytes.at(-1)}`,
        );
      }
      return bytes[4] === 1;
    },
  };
}

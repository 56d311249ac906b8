/** The first frame that each side sends on a link, and the last. */
import { decode } from "../codec/decode.ts";
import {
  copyTail,
  FrameType,
  HEADER_BYTES,
  MAGIC,
  type RawFrame,
  typeOf,
  writeFrame,
} from "../codec/frame.ts";
import { Scratch } from "../codec/scratch.ts";
import { count, MessageTooLargeError, ProtocolError } from "../errors.ts";
import {
  MAX_HANDSHAKE_BYTES,
  MAX_OPTION_BYTES,
  MAX_REASON_LENGTH,
  MIN_SESSION_BYTES,
} from "../limits.ts";
import type { Random } from "./clock.ts";

const VERSION = 1;
/**
 * What this side knows of beyond the first release. 1 is rejected messages, follows that have a
 * position and a limit of their own, the user's tag and `renew`. 2 is the `UNHURRIED` mark, and
 * queued calls.
 */
const REVISION = 2;
const ID_BYTES = 16;
const SECRET_BYTES = 32;
const REJECTION_FLAGS = ["elsewhere", "final"];
const ENDING_FLAGS = ["unloaded", "renew"];

/** The options that a side tells its peer. */
export interface Terms {
  heartbeatMs: number;
  resumeTimeoutMs: number;
  windowBytes: number;
  maxMessageBytes: number;
  /** These lower the fixed limits. */
  maxSessionBytes?: number;
  maxChannels?: number;
  maxCalls?: number;
}

/** The least that each of those three may be. */
export const LOWERED_LIMITS = { maxSessionBytes: MIN_SESSION_BYTES, maxChannels: 0, maxCalls: 1 };
export const LOWERED_NAMES = Object.keys(LOWERED_LIMITS) as (keyof typeof LOWERED_LIMITS)[];

export interface PeerTerms extends Terms {
  /** Whether it expects to be asked for receipts more often than it starts with. */
  fastReceipts?: boolean;
  revision?: number;
}

export interface Welcome extends PeerTerms {
  /** Names the server that opened the session, and stays the same wherever the session moves. */
  origin?: string;
  /** Words with spaces between. Sessions that share one have the same user or identity. */
  user?: string;
}

/** The `id` names a session and may be logged. Only the secret resumes it. */
export interface Ticket {
  id: string;
  secret: Uint8Array;
}

export interface Hello extends Ticket {
  /** False until the client has been welcomed once. */
  resume: boolean;
  terms: PeerTerms;
  credentials: unknown;
  /** Whether the client will try again if these credentials are refused. */
  retries?: boolean;
}

export interface Rejection {
  /** After `"unavailable"` the client tries again. The others end the session. */
  reason: "unknown-session" | "refused" | "unavailable";
  message: string;
  /** Whether another server behind the same address is likely to take the client at once. */
  elsewhere?: boolean;
  /** Whether a refusal is for something that other credentials would not mend. */
  final?: boolean;
}

/** How a session ended, as its `BYE` frame says. */
export interface Ending {
  reason: "closed" | "aborted" | "expired" | "refused" | "protocol";
  message: string;
  /** Set if a browser's page has gone for good, which is no fault. */
  unloaded?: true;
  /** Set if the client's identity has changed, and the same user is welcome in a new session. */
  renew?: true;
}

export function newTicket(random: Random): Ticket {
  const digits = [...random(new Uint8Array(ID_BYTES))].map((n) => n.toString(16).padStart(2, "0"));
  return { id: digits.join(""), secret: random(new Uint8Array(SECRET_BYTES)) };
}

/** Takes the same time wherever the first difference lies. */
export function sameBytes(a: Uint8Array, b: Uint8Array): boolean {
  let difference = a.length ^ b.length;
  for (let index = 0; index < a.length; index++) difference |= a[index] ^ b[index];
  return difference === 0;
}

function greeting(type: number, fields: object, useToJSON?: boolean): Uint8Array {
  const out = new Scratch();
  out.put(MAGIC);
  writeFrame(out, type, [], { version: VERSION, ...fields }, useToJSON);
  return out.finish();
}

export function termsOf(terms: Terms): Terms {
  const { heartbeatMs, resumeTimeoutMs, windowBytes, maxMessageBytes } = terms;
  const told: Terms = { heartbeatMs, resumeTimeoutMs, windowBytes, maxMessageBytes };
  for (const name of LOWERED_NAMES) if (terms[name] !== undefined) told[name] = terms[name];
  return told;
}

export function writeHello(hello: Hello, useToJSON?: boolean): Uint8Array {
  const { id, secret, resume, terms, credentials, retries } = hello;
  const abilities = { fastReceipts: true, revision: REVISION, ...retries && { retries } };
  const fields = { id, secret, resume, ...termsOf(terms), ...abilities, credentials };
  const bytes = greeting(FrameType.HELLO, fields, useToJSON);
  if (bytes.length - MAGIC.length <= MAX_HANDSHAKE_BYTES) return bytes;
  throw new MessageTooLargeError(
    `the handshake is ${count(bytes.length)} bytes with these credentials; ` +
      `the limit is ${count(MAX_HANDSHAKE_BYTES)}`,
  );
}

/** `user` is for a client that has named a revision. */
export function writeWelcome(terms: Terms, origin?: string, user?: string): Uint8Array {
  const fields = { ...termsOf(terms), fastReceipts: true, ...origin && { origin } };
  const revised = user !== undefined && { revision: REVISION, user };
  return greeting(FrameType.WELCOME, { ...fields, ...revised });
}

export function writeRejection(rejection: Rejection): Uint8Array {
  return greeting(FrameType.REJECT, reasonFields(rejection, REJECTION_FLAGS));
}

export function writeEnding(out: Scratch, ending: Ending): void {
  writeFrame(out, FrameType.BYE, [], reasonFields(ending, ENDING_FLAGS));
}

function reasonFields(source: Rejection | Ending, flags: string[]): object {
  const message = source.message.slice(0, MAX_REASON_LENGTH);
  return { reason: source.reason, message, ...flagsOf(source, flags) };
}

export function readHello(frame: RawFrame): Hello {
  if (typeOf(frame) !== FrameType.HELLO) throw unexpected(frame);
  const fields = readFields(frame);
  const { version, id, secret, resume, credentials } = fields;
  // A later client names its highest version, and learns from the answer which one to speak.
  if (typeof version !== "number" || !(version >= VERSION)) throw invalid("version");
  if (typeof id !== "string" || !/^[\w-]{1,64}$/.test(id)) throw invalid("id");
  if (!(secret instanceof Uint8Array) || secret.length !== SECRET_BYTES) throw invalid("secret");
  if (typeof resume !== "boolean") throw invalid("resume");
  // A view of the secret would keep the credentials in memory for as long as the session.
  const hello = { id, secret: secret.slice(), resume, terms: readTerms(fields), credentials };
  return { ...hello, ...flagsOf(fields, ["retries"]) };
}

export function readAnswer(frame: RawFrame): Welcome | Rejection {
  const type = typeOf(frame);
  if (type !== FrameType.WELCOME && type !== FrameType.REJECT) throw unexpected(frame);
  const fields = readFields(frame);
  if (type === FrameType.REJECT) {
    return readReason(fields, ["unavailable", "unknown-session", "refused"], REJECTION_FLAGS);
  }
  if (fields.version !== VERSION) throw invalid("version");
  const { origin, user } = fields;
  const welcome = { ...readTerms(fields), origin: typeof origin === "string" ? origin : undefined };
  return typeof user === "string" ? { ...welcome, user } : welcome;
}

export function readEnding(frame: RawFrame): Ending {
  const reasons: Ending["reason"][] = ["aborted", "closed", "expired", "refused", "protocol"];
  return readReason(readFields(frame), reasons, ENDING_FLAGS);
}

/** A flag that is not set is left out. */
function flagsOf(fields: object, names: string[]): Record<string, true> {
  const set = names.filter((name) => Reflect.get(fields, name) === true);
  return Object.fromEntries(set.map((name) => [name, true]));
}

/** A reason that a later version adds counts as the first of `known`. */
function readReason<Reason extends string>(
  fields: Record<string, unknown>,
  known: Reason[],
  flags: string[],
): { reason: Reason; message: string } {
  const { message } = fields;
  if (typeof message !== "string") throw invalid("message");
  const reason = known.find((candidate) => candidate === fields.reason) ?? known[0];
  return { reason, message, ...flagsOf(fields, flags) };
}

function readFields(frame: RawFrame): Record<string, unknown> {
  const fields = decode(copyTail(frame, HEADER_BYTES));
  if (typeof fields === "object" && fields !== null) return fields as Record<string, unknown>;
  throw new ProtocolError(`a frame of type ${typeOf(frame)} does not hold a map`);
}

function readTerms(fields: Record<string, unknown>): PeerTerms {
  const read = (name: keyof Terms, min: number, max: number): number => {
    const value = fields[name];
    if (typeof value === "number" && value >= min && value <= max) return value;
    throw invalid(name);
  };
  const terms: PeerTerms = {
    heartbeatMs: read("heartbeatMs", 1, Infinity),
    resumeTimeoutMs: read("resumeTimeoutMs", 0, Infinity),
    windowBytes: Math.floor(read("windowBytes", 1, MAX_OPTION_BYTES)),
    maxMessageBytes: Math.floor(read("maxMessageBytes", 1, MAX_OPTION_BYTES)),
  };
  for (const name of LOWERED_NAMES) {
    if (fields[name] !== undefined) terms[name] = read(name, LOWERED_LIMITS[name], Infinity);
  }
  if (fields.fastReceipts === true) terms.fastReceipts = true;
  if (typeof fields.revision === "number") terms.revision = Math.min(fields.revision, REVISION);
  return terms;
}

function invalid(field: string): ProtocolError {
  return new ProtocolError(`the peer's "${field}" is missing or not valid`);
}

function unexpected(frame: RawFrame): ProtocolError {
  return new ProtocolError(`the peer opened with a frame of type ${typeOf(frame)}`);
}

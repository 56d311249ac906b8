/** Between the values that Holdfast carries and JSON, which holds fewer. */
import { Buffer } from "node:buffer";
import { usageError } from "./arguments.ts";
import { messageOf } from "./failure.ts";

const QUOTED_LENGTH = 60;
const STRING_OR_NUMBER = /"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g;

/** `docs/command.md` has the table of what becomes of each value. */
export function toJson(value: unknown, indent?: number): string {
  return JSON.stringify(value, (_, item) => nearestJson(item), indent);
}

export function parseInput(text: string): unknown {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (error) {
    const advice = /^\p{L}/u.test(text) ? `; text needs its own quotes, as in '"hello"'` : "";
    throw usageError(`the input ${quote(text)} is not JSON: ${messageOf(error)}${advice}`);
  }
  // A rounded ID would make the method act on something else.
  const changed = text.match(STRING_OR_NUMBER)?.find(isChangedByParsing);
  if (changed) {
    throw usageError(`the input's number ${quote(changed)} would arrive as ${Number(changed)}`);
  }
  return value;
}

function nearestJson(value: unknown): unknown {
  if (typeof value === "bigint") return String(value);
  if (typeof value === "number") return Number.isFinite(value) ? value : String(value);
  if (value instanceof Uint8Array) return Buffer.from(value).toString("base64");
  if (value instanceof Map || value instanceof Set || ArrayBuffer.isView(value)) {
    return Array.from(value as Iterable<unknown>);
  }
  return value ?? null;
}

function isChangedByParsing(token: string): boolean {
  if (token.startsWith('"')) return false;
  const number = Number(token);
  return !Number.isFinite(number) || (/^-?\d+$/.test(token) && BigInt(number) !== BigInt(token));
}

function quote(text: string): string {
  return `'${text.length > QUOTED_LENGTH ? `${text.slice(0, QUOTED_LENGTH)}…` : text}'`;
}

/** The heads of HTTP/1.1 messages (RFC 9112). One byte is one character, as in `Headers`. */
import { count, ProtocolError } from "../../errors.ts";
import { MAX_HTTP_HEAD_BYTES } from "../../limits.ts";
import * as modules from "../node/modules.ts";
import { tryUrl } from "../urls.ts";
import type { Fields } from "./exchange.ts";

export interface Head {
  firstLine: string;
  headers: Headers;
}

/** Takes bytes until it has a head. It returns that, or nothing in its place if none can come, and the rest. */
export type HeadReader = (bytes: Uint8Array) => [Head | undefined, Uint8Array] | undefined;

/** Each matches whatever may yet become such a head, so that anything else is refused at once. */
export const REQUEST_START = /^[A-Z]*(?: |$)/;
export const RESPONSE_START = /^(?:HTTP\/1\.|(?:H|HT|HTT|HTTP|HTTP\/|HTTP\/1)?$)/;

export function headReader(start: RegExp): HeadReader {
  let text = "";
  return (bytes) => {
    const before = text.length;
    // Most heads are short, and a body may follow in the same read.
    for (let at = 0; at < bytes.length && text.length < MAX_HTTP_HEAD_BYTES; at += 1024) {
      const from = Math.max(0, text.length - 3);
      text += String.fromCharCode.apply(null, bytes.subarray(at, at + 1024) as never);
      if (!start.test(text.slice(0, 16))) return [undefined, bytes];
      const blank = /\r?\n\r?\n/.exec(text.slice(from, MAX_HTTP_HEAD_BYTES));
      if (!blank) continue;
      const end = from + blank.index;
      return [parseHead(text.slice(0, end)), bytes.subarray(end + blank[0].length - before)];
    }
    if (text.length < MAX_HTTP_HEAD_BYTES) return;
    throw new ProtocolError(`the HTTP headers are over ${count(MAX_HTTP_HEAD_BYTES)} bytes`);
  };
}

export function headOf(firstLine: string, fields: Fields): string {
  let head = `${firstLine}\r\n`;
  for (const name in fields) head += `${name}: ${fields[name]}\r\n`;
  return `${head}\r\n`;
}

export function bytesOfHead(text: string): Uint8Array {
  return modules.buffer().Buffer.from(text, "latin1");
}

/** A proxy may send a whole URL as the target, and may change the case of its escapes. */
export function pathOfTarget(target: string): string {
  const [path] = originForm(target).split("?", 1);
  return path.replace(/%[\da-f]{2}/gi, (escape) => escape.toUpperCase());
}

export function urlOfRequest(scheme: string, headers: Headers, target: string): string {
  const host = tryUrl(`${scheme}://${headers.get("host") ?? ""}`)?.host ?? "unknown";
  return `${scheme}://${host}${originForm(target)}`;
}

function originForm(target: string): string {
  return target.replace(/^https?:\/\/[^/?]*\/?/i, "/");
}

function parseHead(text: string): Head | undefined {
  const [firstLine, ...lines] = text.split(/\r?\n/);
  const headers = new Headers();
  for (const line of lines) {
    const colon = line.indexOf(":");
    if (colon < 0) return;
    try {
      headers.append(line.slice(0, colon), line.slice(colon + 1));
    } catch {
      // The runtime's error would quote the header, which may be a cookie.
      return;
    }
  }
  return { firstLine, headers };
}

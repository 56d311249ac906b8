/** One request and its response, in the same shape whichever HTTP server has it. */
import type { Peer } from "../link.ts";

/** A request's verb, link and offset, and in the answer to an opening, the link. */
export const LINK_HEADER = "holdfast-link";
/** Marks a response as Holdfast's: a captive portal or a catch-all route answers 200 as well. */
export const LINK_TYPE = "application/x-holdfast";

export type Fields = Record<string, string>;

export interface Exchange {
  readonly method: string;
  readonly headers: Headers;
  readonly isSecure: boolean;
  /** Its address is the connection's. It may be slow to read, and only an opening needs it. */
  readonly peer: Peer;
  /** Called if the client leaves before the response has ended. */
  onGone?: () => void;
  /**
   * Gives the body to `take` as it comes, until that returns false. The bytes are good only during the
   * call. Call it before the first `await`. It never rejects: a body that is cut just ends.
   */
  read(take: (bytes: Uint8Array) => boolean): Promise<void>;
  respond(status: number, fields: Fields, body?: Uint8Array<ArrayBuffer> | string): void;
  /** Begins a response of status 200 that has no end yet. */
  stream(fields: Fields): Outlet;
}

export interface Outlet {
  /** Resolves once it can take more, or the client has gone. */
  write(bytes: Uint8Array<ArrayBuffer>): Promise<void>;
  /** If a write is still waiting, this cuts the connection where the HTTP server allows that. */
  end(): void;
}

/** Other requests to the same path are the application's. `field` gives a header by its name. */
export function isForLink(
  method: string | undefined,
  field: (name: string) => string | null | undefined,
): boolean {
  if (method !== "OPTIONS") return method === "POST" && Boolean(field(LINK_HEADER));
  return lists(field("access-control-request-headers"), LINK_HEADER);
}

/** Whether a header's list has this token, in any case. */
export function lists(value: string | null | undefined, token: string): boolean {
  return value?.split(",").some((item) => item.trim().toLowerCase() === token) ?? false;
}

/** What marks the requests and responses of an HTTP link. `docs/protocol.md` describes them. */

/** A request's verb, link and offset, and in the answer to an opening, the link. */
export const LINK_HEADER = "holdfast-link";
/** A captive portal or an application's catch-all route answers 200 as well. */
export const LINK_TYPE = "application/x-holdfast";

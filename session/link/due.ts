/** The control frames that a link may have due, as bits. */
export const ACKS = 1;
export const SYNC = 2;
export const OPENS = 4;
export const CLOSING = 8;
export const DONE = 16;
export const PONG = 32;
export const RECEIPT = 64;
export const PING = 128;
/** The opening `ACK` of a calls lane that has never been used. */
export const NO_CALLS = 256;

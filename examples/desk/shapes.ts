/** The desk's rows, and what its methods take. */
import { z } from "npm:zod@^4.1.0";

export interface Ticket {
  id: number;
  customer: string;
  subject: string;
  /** The start of its last reply. */
  last: string;
  isOpen: boolean;
  at: Date;
}

export interface Reply {
  id: string;
  ticket: number;
  author: string;
  text: string;
  at: Date;
}

/** Postgres cannot hold the character NUL. */
const text = (most: number) => z.string().trim().min(1).max(most).regex(/^[^\0]*$/);

export const Id = z.int32().positive();
export const Name = text(40);
export const NewTicket = z.object({ customer: Name, subject: text(120) });
export const Status = z.object({ ticket: Id, isOpen: z.boolean() });
/** The page makes up `id`, so that it can tell its own waiting reply in the thread. */
export const NewReply = z.object({ id: text(40), ticket: Id, text: text(4000) });

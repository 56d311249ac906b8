/**
 * A support desk: tickets in Postgres, replies that can be written offline, a live list, who is viewing
 * and typing, and a drafted answer.
 *
 *     deno task desk
 *
 * That uses `DATABASE_URL`, or else starts a Postgres that stops with it. To run several servers, give
 * them one `DATABASE_URL`, and each its own `--port`.
 */
import { readFileSync } from "node:fs";
// @ts-types="npm:@types/pg@^8.15.0"
import pg from "npm:pg@^8.16.0";
import { z } from "npm:zod@^4.1.0";
import { chatMethods } from "../../ai.ts";
import { type InferMethods, RefusedError, RemoteError, serve, validated } from "../../mod.ts";
import { postgresStore } from "../../store/postgres.ts";
import { fail, readFlags } from "../support/command.ts";
import { startPostgres } from "../support/postgres.ts";
import { serveSite } from "../support/site.ts";
import { draft } from "./draft.ts";
import { Id, Name, NewReply, NewTicket, type Reply, Status, type Ticket } from "./shapes.ts";

const flags = readFlags("A support desk on DATABASE_URL, or on a Postgres that it starts.", {
  port: [8000, "Where to serve the page"],
  "token-ms": [60, "How long each word of a draft takes"],
});
const connectionString = process.env.DATABASE_URL || startPostgres("desk");
const pool = new pg.Pool({ connectionString }).on("error", console.error);
const store = await postgresStore(pool).catch(fail);
const schema = readFileSync(new URL("schema.sql", import.meta.url), "utf8");
await store.once("desk schema", async (transaction) => void await transaction.query(schema));

const THREAD = "select * from desk.replies where ticket = $1 order by at";

/** Changes a ticket, and tells the list if and when the transaction commits. */
async function change(transaction: pg.PoolClient, query: string, ...values: unknown[]) {
  const { rows: [ticket] } = await transaction.query<Ticket>(`${query} returning *`, values);
  if (!ticket) throw new RemoteError("This ticket is closed, or does not exist.");
  await server.feed("tickets").append(ticket, { transaction });
  return ticket;
}

const methods = {
  tickets: validated(
    z.void(),
    (_, { session, after, signal }) =>
      session.server.feed<Ticket>("tickets").read({
        after,
        signal,
        snapshot: async (db): Promise<Ticket[]> =>
          (await db.query("select * from desk.tickets")).rows,
      }),
  ),
  thread: validated(
    Id,
    (ticket, { session, after, signal }) =>
      session.server.feed<Reply>(`ticket/${ticket}`).read({
        after,
        signal,
        snapshot: async (db): Promise<Reply[]> => (await db.query(THREAD, [ticket])).rows,
      }),
  ),

  // The page queues these three, and `once` makes each take effect once however often it is sent.
  open: validated(
    NewTicket,
    ({ customer, subject }, context) =>
      store.once(context, (db) =>
        change(
          db,
          "insert into desk.tickets (customer, subject) values ($1, $2)",
          customer,
          subject,
        )),
  ),
  setStatus: validated(
    Status,
    ({ ticket, isOpen }, context) =>
      store.once(
        context,
        (db) => change(db, `update desk.tickets set "isOpen" = $2 where id = $1`, ticket, isOpen),
      ),
  ),
  reply: validated(
    NewReply,
    ({ id, ticket, text }, context) =>
      store.once(context, async (transaction) => {
        const touch = `update desk.tickets set at = now(), last = $2 where id = $1 and "isOpen"`;
        await change(transaction, touch, ticket, text.slice(0, 120).toWellFormed());
        const { rows: [reply] } = await transaction.query(
          "insert into desk.replies (id, ticket, author, text) values ($1, $2, $3, $4) returning *",
          [id, ticket, context.session.user, text],
        );
        await context.session.server.feed(`ticket/${ticket}`).append(reply, { transaction });
      }),
  ),

  viewers: validated(
    Id,
    (ticket, { session, signal }) =>
      session.server.group(`ticket/${ticket}`).presence<boolean>({ signal, as: session }),
  ),
  typing: validated(
    z.tuple([Id, z.boolean()]),
    ([ticket, isTyping], { session }) =>
      session.server.group(`ticket/${ticket}`).setPresence(session, isTyping),
  ),

  ...chatMethods({
    async answer({ chatId, session, signal }) {
      const { rows } = await pool.query<Reply>(THREAD, [Id.safeParse(Number(chatId)).data]);
      return draft(rows, session.user!, flags["token-ms"], signal);
    },
  }),
};

export interface Desk {
  credentials: string;
  identity: string;
  serverMethods: InferMethods<typeof methods>;
}

const server = await serve<Desk>([], {
  store,
  methods,
  // This takes the page's word. A real server would check a cookie or a token here.
  authenticate(name) {
    if (Name.safeParse(name).success) return name;
    throw new RefusedError("a name is 1 to 40 characters");
  },
  userOf: (name) => name,
  maxMessageBytes: 1024 * 1024,
});
await serveSite(server, new URL("page/main.tsx", import.meta.url), flags.port);
await pool.end();

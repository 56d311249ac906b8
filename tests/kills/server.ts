/** A server to kill. Each number goes to its log, a feed and the sender's mailbox, and then back. */
import { serve } from "../../mod.ts";
import { appendLine } from "./log.ts";

const { url, folder, database } = JSON.parse(process.argv[2]);
const store = database?.postgres
  ? await (await import("../../store/postgres.ts")).postgresStore(
    database.postgres,
    database.options,
  )
  : database
  ? await (await import("../../store/valkey.ts")).valkeyStore(database.urls, database.options)
  : (await import("../../store/sqlite.ts")).sqliteStore(`${folder}/server.db`);

const server = await serve(url, {
  store,
  authenticate: (name) => name,
  userOf: (name) => name,
  methods: {
    read: (_, { session, after, signal }) => session.server.feed("all").read({ after, signal }),
  },
  async onSession(session) {
    const { server, user } = session;
    for await (const number of session) {
      appendLine(`${folder}/handled`, number, session.receivedCount, session.id);
      await Promise.all([
        server.feed("all").append(number),
        server.user(user).send(number, { channel: "mail" }),
      ]);
      if (session.sentCount < session.receivedCount) await session.send(number);
    }
  },
});
console.log(`listening on ${server.url}`);

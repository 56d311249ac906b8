/**
 * A chat page whose answers carry on through reloads, outages and deploys:
 *
 *     deno task assistant
 *
 * That keeps everything in `assistant.db`. Several servers share it through Valkey:
 *
 *     deno task assistant --port 8001 --store valkey://127.0.0.1:6379
 *     deno task assistant --port 8002 --store valkey://127.0.0.1:6379
 *
 * Add `?user=ada` to the page's address to be someone else.
 */
import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { parseArgs } from "node:util";
import { RefusedError, RemoteError, serve, type Session } from "../../mod.ts";
import { sqliteStore } from "../../store/sqlite.ts";
import { valkeyStore } from "../../store/valkey.ts";
import { Answer, type Entry } from "./answers.ts";
import { type Assistant, MAX_QUESTION_LENGTH, type Question } from "./protocol.ts";
import { createSite } from "./site.ts";

type Visitor = Session<Assistant, "server">;

const SHOWN_QUESTIONS = 30;

const { values: options } = parseArgs({
  options: {
    port: { type: "string", default: "8000" },
    store: { type: "string", default: "assistant.db" },
    "first-token-ms": { type: "string", default: "1000" },
    "token-ms": { type: "string", default: "120" },
  },
});
const pace = { firstTokenMs: +options["first-token-ms"], tokenMs: +options["token-ms"] };

// The user's name is part of each feed's, so nobody can reach another's.
const questionsOf = ({ server, user }: Visitor) =>
  server.feed<Question>(JSON.stringify([user]), { maxMessages: 1_000 });
const answerOf = ({ server, user }: Visitor, id: string) =>
  new Answer(server.feed<Entry>(JSON.stringify([user, id])), pace);

const isText = (value: unknown, most: number): value is string =>
  typeof value === "string" && value.length > 0 && value.length <= most;

const server = await serve<Assistant>([], {
  store: options.store.includes("://")
    ? await valkeyStore(options.store)
    : sqliteStore(options.store),
  // This takes the page's word. A real server would check a cookie or a token here.
  authenticate(name) {
    if (isText(name, 40)) return name;
    throw new RefusedError("a user's name is 1 to 40 characters");
  },
  userOf: (name) => name,
  maxMessageBytes: 64 * 1024,
  methods: {
    questions: (_, { session, after, signal }) =>
      questionsOf(session).read({ after, last: SHOWN_QUESTIONS, signal }),
    answer: (id, { session, after, signal }) => answerOf(session, id).read(after, signal),
    // A queued call runs again if its answer may have been lost. Both of these are safe to repeat.
    async ask(question, { session }) {
      const { id, text } = Object(question);
      if (!isText(id, 40) || !isText(text, MAX_QUESTION_LENGTH)) {
        throw new RemoteError("that is not a question");
      }
      await answerOf(session, id).start(text);
      await questionsOf(session).append({ id, text });
    },
    async stop(id, { session }) {
      if (!isText(id, 40)) throw new RemoteError("that is not a question's ID");
      await answerOf(session, id).stop();
    },
  },
});

const site = createSite();
server.attach(site, { path: "/live" });
await once(site.listen(Number(options.port), "127.0.0.1"), "listening");
console.log(`listening on http://127.0.0.1:${(site.address() as AddressInfo).port}/`);

for (const signal of ["SIGINT", "SIGTERM"] as const) {
  process.once(signal, async () => {
    await server.shutdown();
    site.close().closeAllConnections();
  });
}

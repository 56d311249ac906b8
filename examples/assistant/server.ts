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
import { RefusedError, RemoteError, serve, type Session } from "../../mod.ts";
import { sqliteStore } from "../../store/sqlite.ts";
import { valkeyStore } from "../../store/valkey.ts";
import { fail, readFlags } from "../support/command.ts";
import { serveSite } from "../support/site.ts";
import { Answer, type Entry } from "./answers.ts";
import { type Assistant, KEPT_QUESTIONS, MAX_QUESTION_LENGTH, type Question } from "./protocol.ts";

type Visitor = Session<Assistant, "server">;

const flags = readFlags(
  "A chat page whose answers carry on through reloads, outages and deploys.",
  {
    port: [8000, "Where to serve the page"],
    store: ["assistant.db", "A SQLite file, or a valkey:// URL"],
    "first-token-ms": [1000, "How long the model takes to start"],
    "token-ms": [120, "How long each word takes"],
  },
);
const pace = { firstTokenMs: flags["first-token-ms"], tokenMs: flags["token-ms"] };

// The user's name is part of each feed's, so nobody can reach another's.
const questionsOf = ({ server, user }: Visitor) =>
  server.feed<Question>(JSON.stringify([user]), { maxMessages: KEPT_QUESTIONS });
const answerOf = ({ server, user }: Visitor, id: string) =>
  new Answer(server.feed<Entry>(JSON.stringify([user, id])), pace);

async function askedSoFar(session: Visitor): Promise<Question[]> {
  const feed = questionsOf(session), { cursor: last } = await feed.inspect();
  const questions: Question[] = [];
  if (last === null) return questions;
  for await (const { cursor, value } of feed.read({ last: Infinity })) {
    questions.push(value);
    if (cursor === last) break;
  }
  return questions;
}

const isText = (value: unknown, most: number): value is string =>
  typeof value === "string" && value.length > 0 && value.length <= most;

const server = await serve<Assistant>([], {
  store: flags.store.includes("://")
    ? await valkeyStore(flags.store).catch(fail)
    : sqliteStore(flags.store),
  // This takes the page's word. A real server would check a cookie or a token here.
  authenticate(name) {
    if (isText(name, 40)) return name;
    throw new RefusedError("a user's name is 1 to 40 characters");
  },
  userOf: (name) => name,
  methods: {
    questions: (_, { session, after, signal }) =>
      questionsOf(session).read({ after, signal, snapshot: () => askedSoFar(session) }),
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
}).catch(fail);
await serveSite(server, new URL("page/main.ts", import.meta.url), flags.port);

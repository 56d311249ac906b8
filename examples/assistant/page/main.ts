/// <reference lib="dom" />
/** The page's side of the conversation. `view.ts` draws it. */
import { createClient, RemoteError } from "../../../mod.ts";
import { indexedDbStore } from "../../../store/indexeddb.ts";
import type { Assistant, Question } from "../protocol.ts";
import { onAsk, showConnection, showProblem, Turn } from "./view.ts";

const user = new URLSearchParams(location.search).get("user") || "guest";
const turns = new Map<string, Turn>();

addEventListener("error", ({ error }) => showProblem(error));

// The store keeps each queued call until it is answered, through reloads and closed tabs.
const client = createClient<Assistant>("/live", {
  store: indexedDbStore("assistant", { user }),
  credentials: user,
  onError: showProblem,
});
showConnection(user, client.state);
client.addEventListener("statechange", () => showConnection(user, client.state));

// The outbox has the questions that no server has taken yet, those of an earlier page too.
client.addEventListener("outboxchange", () => {
  for (const { method, input, state, error, discard } of client.outbox) {
    const turn = method === "ask" ? turnOf(input as Question) : undefined;
    if (state !== "failed") continue;
    turn?.end("failed");
    showProblem(error);
    if (client.state !== "closed") discard();
  }
});
onAsk((text) => client.enqueue("ask", { id: crypto.randomUUID(), text }));
followQuestions().catch(showProblem);
navigator.serviceWorker.register("/offline.js").catch(console.warn);

function turnOf(question: Question): Turn {
  const stop = () => client.enqueue("stop", question.id);
  if (!turns.has(question.id)) turns.set(question.id, new Turn(question.text, stop));
  return turns.get(question.id)!;
}

/** `follow` goes on from its last item, whatever happens to the link, the session or the server. */
async function followQuestions(): Promise<void> {
  while (true) {
    try {
      for await (const { value: question } of client.follow("questions")) {
        const turn = turnOf(question);
        if (!turn.isAsked) followAnswer(question, turn);
      }
    } catch (error) {
      // The history has expired under this page, so it reads the new one from its start.
      if (!(error instanceof RemoteError && error.code === "feed-gap")) throw error;
    }
  }
}

async function followAnswer({ id }: Question, turn: Turn): Promise<void> {
  turn.asked();
  try {
    for await (const { value: token } of client.follow("answer", id)) turn.add(token);
    turn.end("done");
  } catch (error) {
    const code = error instanceof RemoteError ? error.code : undefined;
    turn.end(code === "stopped" || code === "expired" ? code : "failed");
    if (code === undefined) console.error(error);
  }
}

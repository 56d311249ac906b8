/// <reference lib="dom" />
/** The page's side of the conversation. `view.ts` draws it. */
import { createClient, RemoteError } from "../../../mod.ts";
import { indexedDbStore } from "../../../store/indexeddb.ts";
import { type Assistant, KEPT_QUESTIONS, type Question } from "../protocol.ts";
import { onAsk, showConnection, showHistory, showProblem, Turn } from "./view.ts";

const user = new URLSearchParams(location.search).get("user") || "guest";
const turns = new Map<string, Turn>();
/** How many earlier questions are shown at a time. */
const PAGE = 30;

addEventListener("error", ({ error }) => showProblem(error));

// The store keeps each queued call until it is answered, through reloads and closed tabs.
const client = createClient<Assistant>("/live", {
  store: indexedDbStore("assistant", { user }),
  credentials: user,
  onError: showProblem,
});
showConnection(user, client.state);
client.addEventListener("statechange", () => showConnection(user, client.state));

// The outbox has the questions and stops that no server has taken yet, those of an earlier page too.
client.addEventListener("outboxchange", () => {
  for (const call of client.outbox) {
    const turn = call.method === "ask" ? turnOf(call.input) : undefined;
    if (call.state !== "failed") {
      if (call.method === "stop") turns.get(call.input)?.stopping();
      continue;
    }
    turn?.end("unsent");
    showProblem(call.error);
    if (client.state !== "closed") call.discard();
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
  for await (const item of client.follow("questions")) {
    if ("value" in item) followAnswer(item.value, "last");
    else {
      const earlier = item.snapshot.slice(0, -PAGE);
      for (const question of item.snapshot.slice(-PAGE)) followAnswer(question, "last");
      offerEarlier(earlier, item.snapshot.length >= KEPT_QUESTIONS);
    }
  }
}

function offerEarlier(earlier: Question[], isFull: boolean): void {
  showHistory(earlier.length, isFull, () => {
    for (const question of earlier.splice(-PAGE).reverse()) followAnswer(question, "first");
    offerEarlier(earlier, isFull);
  });
}

async function followAnswer(question: Question, place: "first" | "last"): Promise<void> {
  const { id } = question, turn = turnOf(question);
  if (turn.isAsked) return;
  turn.asked(place);
  if (client.outbox.some(({ method, input }) => method === "stop" && input === id)) turn.stopping();
  try {
    for await (const { value: token } of client.follow("answer", id)) turn.add(token);
    turn.end("done");
  } catch (error) {
    const code = error instanceof RemoteError ? error.code : undefined;
    turn.end(code === "stopped" || code === "expired" ? code : "failed");
    if (code === undefined) console.error(error);
  }
}

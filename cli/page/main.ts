/// <reference lib="dom" />
/** The demo page's script. `deno task page` bundles it with the library into `bundle.js`. */
import { connect, type LossReason, SessionLostError } from "../../mod.ts";
import { type Echo, Run } from "./run.ts";
import { element, showProblem, showState } from "./view.ts";

const LOSSES: Partial<Record<LossReason, string>> = {
  "unknown-session": "The server has restarted, and kept nothing because it has no --store.",
  "expired": "The server was out of reach for too long.",
  "aborted": "The server was stopped, and kept nothing because it has no --store.",
};

const token = element<HTMLInputElement>("token");
const text = element<HTMLInputElement>("text");
let run: Run | undefined;

element("cut").onclick = () => run?.cut();
element("retry").onsubmit = start;
element("say").onsubmit = () => {
  element("unsent").textContent = run ? "" : "Not sent: this page is not connected.";
  if (!run) return;
  run.say(text.value);
  text.value = "";
};
start();

async function start(): Promise<void> {
  if (element("retry").contains(document.activeElement)) element("cut").focus();
  showProblem(null);
  showState("connecting");
  try {
    const credentials = token.value.trim() || undefined;
    run = new Run(await connect<Echo>(location.origin + location.pathname, { credentials }));
    element("unsent").textContent = "";
    token.hidden = true;
    await run.finished;
    showProblem("The server has closed the session.");
    showState("closed");
  } catch (error) {
    showProblem(explain(error as Error));
    showState(error instanceof SessionLostError ? "lost" : "closed");
  }
  run = undefined;
  // It can take the focus only once its form is shown.
  if (!token.hidden) token.focus();
}

function explain(error: Error): string {
  const [refusal] = /a token is required|wrong token/.exec(error.message) ?? [];
  token.hidden = !refusal;
  if (refusal) {
    return refusal === "wrong token" ? "That token is wrong." : "This server needs a token.";
  }
  if (error instanceof SessionLostError) {
    return `The session is lost. ${LOSSES[error.reason] ?? error.message}`;
  }
  return error.name === "ConnectError" ? "The server cannot be reached." : error.message;
}

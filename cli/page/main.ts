/// <reference lib="dom" />
/** The demo page's script. `deno task page` bundles it with the library into `bundle.js`. */
import { connect, type LossReason, SessionLostError } from "../../mod.ts";
import { type Echo, Run } from "./run.ts";
import { element, showProblem, showState } from "./view.ts";

const LOSSES: Partial<Record<LossReason, string>> = {
  "unknown-session": "The server has restarted, and kept nothing because it has no --store. " +
    "Holdfast said so, and handed back what it could not deliver.",
  "expired": "The server was out of reach for too long.",
  "aborted": "The server ended the session.",
  "closed-by-peer": "The server ended the session.",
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
    await run.finished;
    showProblem(LOSSES.aborted!);
  } catch (error) {
    showProblem(explain(error as Error));
  }
  run = undefined;
  showState("closed");
}

function explain(error: Error): string {
  const [refusal] = /a token is required|wrong token/.exec(error.message) ?? [];
  if (refusal) {
    token.hidden = false;
    token.focus();
    return refusal === "wrong token" ? "That token is wrong." : "This server needs a token.";
  }
  if (error instanceof SessionLostError) return LOSSES[error.reason] ?? error.message;
  return error.name === "ConnectError" ? "The server cannot be reached." : error.message;
}

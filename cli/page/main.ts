/// <reference lib="dom" />
/** The demo page's script. `deno task page` bundles it with the library into `bundle.js`. */
import { connect, type Session } from "../../mod.ts";
import { formatCount } from "../format.ts";
import { Tally } from "../tally.ts";
import {
  element,
  log,
  plot,
  PLOT_MS,
  type Sample,
  showCounts,
  showProblem,
  showState,
} from "./view.ts";

const MESSAGES_PER_MS = 5;
const SEND_MS = 20;
const DRAW_MS = 250;
const LOGGED_ONE_IN = 2_500;
/** A tab that has slept does not make up for more than this. */
const MAX_CATCH_UP_MS = 1_000;

/** A numbered message carries the time that it was sent. The visitor's own are text. */
type Message = { number: number; at: number } | string;
type Echo = { toServer: Message; toClient: Message };

// A session does not show its link, so the button gets hold of the socket as it is made.
let socket: WebSocket | undefined;
globalThis.WebSocket = class extends WebSocket {
  constructor(url: string | URL) {
    super(url);
    socket = this;
  }
};
element("cut").onclick = () => socket?.close();

onSubmit("retry", start);
start();

async function start(): Promise<void> {
  showProblem(null);
  showState("connecting");
  try {
    const url = `${location.protocol.replace("http", "ws")}//${location.host}${location.pathname}`;
    const credentials = element<HTMLInputElement>("token").value.trim() || undefined;
    await run(await connect<Echo>(url, { credentials }));
    showProblem("The server closed the session.");
  } catch (error) {
    showProblem((error as Error).message);
  }
  showState("closed");
}

async function run(session: Session<Echo>): Promise<void> {
  const tally = new Tally();
  const drops: number[] = [];
  let samples: Sample[] = [];
  let sent = 0;
  let drawn = { at: performance.now(), received: 0 };

  showState(session.state);
  session.addEventListener("statechange", () => {
    showState(session.state);
    if (session.state === "connected") log("session resumed on a new link", "drop");
    if (session.state !== "reconnecting") return;
    drops.push(performance.now());
    log("link lost", "drop");
  });
  // Without this the server would hold a closed tab's session until it expires.
  globalThis.onpagehide = () => session.abort("the page was closed");
  onSubmit("say", () => {
    const input = element<HTMLInputElement>("text");
    session.send(input.value).catch((error) => log(error.message, "drop"));
    input.value = "";
  });

  const sendForever = async () => {
    for (let due = performance.now();;) {
      await new Promise((resolve) => setTimeout(resolve, SEND_MS));
      const at = performance.now();
      for (due = Math.max(due, at - MAX_CATCH_UP_MS); due < at; due += 1 / MESSAGES_PER_MS) {
        await session.send({ number: sent++, at });
      }
    }
  };
  // It stops when the session does, and the loop below reports why.
  sendForever().catch(() => {});

  const drawing = setInterval(() => {
    const at = performance.now();
    const { received, repeated, reordered } = tally;
    const perSecond = (received - drawn.received) / (at - drawn.at) * 1000;
    drawn = { at, received };
    samples = [...samples.filter((sample) => sample.at > at - PLOT_MS), { at, perSecond }];
    plot(samples, drops);
    const { reconnects } = session.stats;
    showCounts({ sent, echoed: received, reconnects, lost: tally.lost(), repeated, reordered });
  }, DRAW_MS);

  try {
    for await (const message of session) {
      if (typeof message === "string") log(`you: ${message}`, "own");
      else {
        tally.record(message.number);
        if (message.number % LOGGED_ONE_IN !== 0) continue;
        const ms = (performance.now() - message.at).toFixed(1);
        log(`message ${formatCount(message.number)} came back in ${ms} ms`);
      }
    }
  } finally {
    clearInterval(drawing);
  }
}

function onSubmit(id: string, action: () => void): void {
  element(id).onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}

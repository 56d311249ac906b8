/** One session of the demo page: numbered messages, the visitor's own, and what became of them. */
import type { Session } from "../../mod.ts";
import { formatCount } from "../format.ts";
import { Tally } from "../tally.ts";
import { addOwn, log, plot, PLOT_MS, type Sample, showCounts, showState } from "./view.ts";

const MESSAGES_PER_MS = 5;
const SEND_MS = 20;
const DRAW_MS = 12 * SEND_MS;
const LOG_MS = 1_000;
/** It keeps no more out than came back in the last `DRAW_MS`, and this many, so nothing queues up. */
const SPARE_MESSAGES = 50;

/** A numbered message carries the time that it was sent. The visitor's own are text. */
type Message = { number: number; at: number } | string;
export type Echo = { toServer: Message; toClient: Message };

export class Run {
  /** Rejects if the session is lost. */
  readonly finished: Promise<void>;
  readonly #session: Session<Echo>;
  readonly #tally = new Tally();
  /** The visitor's messages that have not come back, oldest first. */
  readonly #own = new Set<{ at: number; mark: ReturnType<typeof addOwn> }>();
  readonly #drops: number[] = [];
  #samples: Sample[] = [];
  #sent = 0;
  #mostOut = SPARE_MESSAGES;
  #drawn = { at: performance.now(), received: 0 };
  #loggedAt = -Infinity;

  constructor(session: Session<Echo>) {
    this.#session = session;
    showState(session.state);
    session.addEventListener("statechange", () => this.#stateChanged());
    const timers = [
      setInterval(() => this.#sendSome(), SEND_MS),
      setInterval(() => this.#draw(), DRAW_MS),
    ];
    this.finished = this.#read().finally(() => {
      timers.forEach(clearInterval);
      for (const { mark } of this.#own) mark("lost", "never came back");
      this.#draw(true);
    });
  }

  cut(): void {
    if (this.#session.state === "connected") this.#session.reconnect();
  }

  say(text: string): void {
    const own = { at: performance.now(), mark: addOwn(text) };
    this.#own.add(own);
    this.#session.send(text).catch((error) => {
      if (this.#own.delete(own)) own.mark("lost", `not sent: ${error.message}`);
    });
  }

  #sendSome(): void {
    const at = performance.now();
    const upTo = Math.min(
      this.#sent + MESSAGES_PER_MS * SEND_MS,
      this.#tally.received + this.#mostOut,
    );
    // If this fails the session is over, and `finished` says why.
    while (this.#sent < upTo) this.#session.send({ number: this.#sent++, at }).catch(() => {});
  }

  async #read(): Promise<void> {
    for await (const message of this.#session) {
      if (typeof message === "string") {
        const [own] = this.#own;
        if (this.#own.delete(own)) own.mark("back", cameBack(own.at));
        continue;
      }
      this.#tally.record(message.number);
      if (message.at - this.#loggedAt < LOG_MS) continue;
      this.#loggedAt = message.at;
      log(`message ${formatCount(message.number + 1)} ${cameBack(message.at)}`);
    }
  }

  #stateChanged(): void {
    const { state } = this.#session;
    showState(state);
    if (state === "connected") log("carrying on, over a new link", "drop");
    if (state === "closed") log("the session is over", "drop");
    if (state !== "reconnecting") return;
    this.#drops.push(performance.now());
    log("link lost", "drop");
  }

  /** Once it is over, nothing is coming back any more. */
  #draw(isOver = false): void {
    const at = performance.now();
    const { received, repeated, reordered } = this.#tally;
    const perMs = isOver ? 0 : (received - this.#drawn.received) / (at - this.#drawn.at);
    const recent = this.#samples.filter((sample) => sample.at > at - PLOT_MS);
    this.#mostOut = SPARE_MESSAGES + perMs * DRAW_MS;
    this.#drawn = { at, received };
    this.#samples = [...recent, { at, perSecond: perMs * 1000 }];
    plot(this.#samples, this.#drops);
    const { reconnects } = this.#session.stats;
    const lost = this.#tally.lost(isOver ? this.#sent : undefined);
    showCounts({ sent: this.#sent, echoed: received, reconnects, lost, repeated, reordered });
  }
}

function cameBack(sentAt: number): string {
  return `came back in ${formatCount(Math.ceil(performance.now() - sentAt))} ms`;
}

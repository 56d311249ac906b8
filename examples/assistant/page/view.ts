/// <reference lib="dom" />
/** Draws the conversation. Text only ever goes in as text, so it cannot become markup. */
import { KEPT_QUESTIONS, MAX_QUESTION_LENGTH } from "../protocol.ts";

const STATUSES = {
  waiting: "Waiting to be sent",
  thinking: "Thinking…",
  answering: "",
  stalled: "Waiting for the rest…",
  stopping: "Stopping…",
  done: "",
  stopped: "Stopped",
  expired: "This answer is no longer kept.",
  failed: "This answer broke off.",
  unsent: "Not sent",
};
const STALL_MS = 1_500;
const CONNECTIONS = {
  connecting: "Connecting…",
  connected: "Online",
  reconnecting: "Offline, reconnecting…",
  closed: "Disconnected",
};

const find = <Kind extends HTMLElement>(selector: string, within: ParentNode = document): Kind =>
  within.querySelector<Kind>(selector)!;
const list = find("#turns");
const box = find<HTMLTextAreaElement>("#text");
/** It is beside the box, where it does not move as an answer grows. */
const stopButton = find(".stop");
/** The turns that can be stopped, oldest first. */
const open = new Set<Turn>();

export function showConnection(user: string, state: keyof typeof CONNECTIONS): void {
  find("#user").textContent = user;
  Object.assign(find("#connection"), { textContent: CONNECTIONS[state], className: state });
}

/** Until this is called, the page says that it is waiting for the conversation. */
export function showHistory(earlier: number, isFull: boolean, showEarlier: () => void): void {
  const button = find("#earlier");
  find("#welcome").hidden = false;
  button.hidden = earlier === 0;
  button.textContent = `Show earlier questions (${earlier})`;
  button.onclick = showEarlier;
  find("#note").textContent = isFull && earlier === 0
    ? `Only the last ${KEPT_QUESTIONS} questions are kept.`
    : "";
}

export function showProblem(error: unknown): void {
  find("#problem").textContent = error instanceof Error ? error.message : String(error);
}

/** The text goes back in the box if `ask` fails. */
export function onAsk(ask: (text: string) => Promise<unknown>): void {
  const form = find<HTMLFormElement>("#composer");
  form.onsubmit = async (event) => {
    event.preventDefault();
    box.focus();
    const text = box.value.trim();
    if (text === "") return;
    if (text.length > MAX_QUESTION_LENGTH) {
      return showProblem(`That is ${text.length} characters. The most is ${MAX_QUESTION_LENGTH}.`);
    }
    box.value = "";
    showProblem("");
    try {
      await ask(text);
      find("#scroller").scrollTop = 0;
    } catch (error) {
      box.value = text + box.value;
      showProblem(error);
    }
  };
  box.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  };
}

stopButton.onclick = () => [...open].at(-1)?.stop();
addEventListener("keydown", ({ key, isComposing, keyCode }) => {
  // Esc also cancels an input method's text. Safari tells of that only by the code 229.
  if (key === "Escape" && !isComposing && keyCode !== 229) stopButton.click();
});

/** A question and its answer. */
export class Turn {
  /** Whether a server has the question. */
  isAsked = false;
  readonly #item = find("li", find<HTMLTemplateElement>("#turn").content).cloneNode(
    true,
  ) as HTMLElement;
  readonly #stop: () => Promise<unknown>;
  #status: keyof typeof STATUSES = "waiting";
  #stall: ReturnType<typeof setTimeout> | undefined;

  constructor(question: string, stop: () => Promise<unknown>) {
    find(".question", this.#item).textContent = question;
    this.#stop = stop;
    this.#show("waiting");
    list.append(this.#item);
  }

  stop(): void {
    const before = this.#status;
    this.stopping();
    this.#stop().catch((error) => {
      showProblem(error);
      if (this.#status === "stopping") this.#show(before);
    });
  }

  stopping(): void {
    if (open.has(this)) this.#show("stopping");
  }

  asked(place: "first" | "last"): void {
    this.isAsked = true;
    // It goes behind those that were asked before it, and ahead of any that are still waiting.
    const ahead = place === "last" && [...list.querySelectorAll(".asked")].at(-1);
    const next = ahead ? ahead.nextElementSibling : list.firstElementChild;
    if (next !== this.#item) list.insertBefore(this.#item, next);
    this.#item.className = "asked";
    if (this.#status === "waiting") this.#show("thinking");
  }

  add(token: string): void {
    find(".answer", this.#item).append(token);
    if (this.#status === "thinking" || this.#status === "stalled") this.#show("answering");
    clearTimeout(this.#stall);
    this.#stall = setTimeout(() => this.#status === "answering" && this.#show("stalled"), STALL_MS);
  }

  end(how: "done" | "stopped" | "expired" | "failed" | "unsent"): void {
    this.#show(how);
  }

  #show(status: keyof typeof STATUSES): void {
    const isOpen = ["waiting", "thinking", "answering", "stalled"].includes(status);
    this.#status = this.#item.dataset.status = status;
    find(".status", this.#item).textContent = STATUSES[status];
    // A screen reader then reads the answer once, and not a word at a time.
    find(".answer", this.#item).ariaBusy = String(isOpen);
    if (isOpen) open.add(this);
    else open.delete(this);
    if (open.size === 0 && document.activeElement === stopButton) box.focus();
    stopButton.hidden = open.size === 0;
  }
}

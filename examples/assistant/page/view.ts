/// <reference lib="dom" />
/** Draws the conversation. Text only ever goes in as text, so it cannot become markup. */
import { MAX_QUESTION_LENGTH } from "../protocol.ts";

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

export function showConnection(user: string, state: keyof typeof CONNECTIONS): void {
  find("#user").textContent = user;
  Object.assign(find("#connection"), { textContent: CONNECTIONS[state], className: state });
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

addEventListener("keydown", ({ key }) => {
  if (key === "Escape") {
    [...list.querySelectorAll<HTMLElement>(".stop:not([hidden])")].at(-1)?.click();
  }
});

/** A question and its answer. */
export class Turn {
  /** Whether a server has the question. */
  isAsked = false;
  readonly #item = find("li", find<HTMLTemplateElement>("#turn").content).cloneNode(
    true,
  ) as HTMLElement;
  readonly #stop = find("button", this.#item);
  #status: keyof typeof STATUSES = "waiting";
  #stall: ReturnType<typeof setTimeout> | undefined;

  constructor(question: string, stop: () => Promise<unknown>) {
    find(".question", this.#item).textContent = question;
    this.#stop.onclick = () => {
      const before = this.#status;
      this.#show("stopping");
      stop().catch((error) => {
        showProblem(error);
        if (this.#status === "stopping") this.#show(before);
      });
    };
    this.#show("waiting");
    list.append(this.#item);
  }

  asked(): void {
    this.isAsked = true;
    // It goes behind those that were asked before it, and ahead of any that are still waiting.
    const ahead = [...list.querySelectorAll(".asked")].at(-1);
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

  end(how: "done" | "stopped" | "expired" | "failed"): void {
    this.#show(how);
  }

  #show(status: keyof typeof STATUSES): void {
    const isOpen = ["waiting", "thinking", "answering", "stalled"].includes(status);
    this.#status = this.#item.dataset.status = status;
    find(".status", this.#item).textContent = STATUSES[status];
    // A screen reader then reads the answer once, and not a word at a time.
    find(".answer", this.#item).ariaBusy = String(isOpen);
    if (!isOpen && document.activeElement === this.#stop) box.focus();
    this.#stop.hidden = !isOpen;
  }
}

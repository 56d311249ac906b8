/// <reference lib="dom" />
import type { Question } from "../protocol.ts";

/** The questions that no server has listed yet, for all of a user's tabs to show. */
export class WaitingList {
  readonly #prefix: string;

  constructor(user: string) {
    this.#prefix = `waiting ${JSON.stringify(user)} `;
  }

  add(question: Question): void {
    localStorage.setItem(this.#prefix + question.id, JSON.stringify([Date.now(), question]));
  }

  delete({ id }: Question): void {
    localStorage.removeItem(this.#prefix + id);
  }

  /** Shows each of them, oldest first, and again whenever another tab changes the list. */
  watch(show: (question: Question) => void): void {
    const showAll = (): void => {
      const entries: [number, Question][] = Object.entries(localStorage)
        .filter(([key]) => key.startsWith(this.#prefix)).map(([, json]) => JSON.parse(json));
      for (const [, question] of entries.sort(([a], [b]) => a - b)) show(question);
    };
    showAll();
    addEventListener("storage", showAll);
  }
}

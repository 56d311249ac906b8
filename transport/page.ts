/** The comings and goings of a browser's page. */
import type { Page } from "./platform.ts";

declare const document: { visibilityState: string };

/** Present while the page is in the back/forward cache, or on its way there. */
export let pageReturn: Promise<void> | undefined;

export const page: Page = {
  // The application's own listeners may have something to send, so the callback comes after them.
  watch(callback) {
    const controller = new AbortController();
    const { signal } = controller;
    const onHide = (event: { isTrusted: boolean }): void => {
      const isCached = Reflect.get(event, "persisted") === true;
      if (isCached) pageReturn ??= nextPageShow().then(() => pageReturn = undefined);
      if (!event.isTrusted || document.visibilityState === "hidden") callback(!isCached);
      else addEventListener("visibilitychange", () => callback(!isCached), { once: true, signal });
    };
    const listenLast = (): void => {
      removeEventListener("pagehide", onHide);
      addEventListener("pagehide", onHide, { signal });
    };
    listenLast();
    addEventListener("beforeunload", listenLast, { signal });
    return () => controller.abort();
  },

  changeNotes(topic, change) {
    const item = `holdfast:${topic}`;
    try {
      const notes = change(JSON.parse(sessionStorage.getItem(item) ?? "[]"));
      if (notes.length > 0) sessionStorage.setItem(item, JSON.stringify(notes));
      else sessionStorage.removeItem(item);
      return notes;
    } catch {
      return [];
    }
  },
};

function nextPageShow(): Promise<unknown> {
  return new Promise((resolve) => addEventListener("pageshow", resolve, { once: true }));
}

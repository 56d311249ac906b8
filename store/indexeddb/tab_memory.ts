/// <reference lib="dom" />
/**
 * Notes that last for as long as the tab. The store works without them, so it is no failure if
 * `sessionStorage` is full or forbidden, or missing as in a worker.
 */
import { lockName } from "./locks.ts";

export function recall(topic: string[]): string | undefined {
  try {
    return sessionStorage.getItem(lockName(...topic)) ?? undefined;
  } catch {
    return undefined;
  }
}

export function remember(topic: string[], note: string): void {
  try {
    sessionStorage.setItem(lockName(...topic), note);
  } catch {
    // The tab's next page is taken for a new tab.
  }
}

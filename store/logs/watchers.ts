/** Who wants to hear that a log has changed. */
export class Watchers {
  readonly #byName = new Map<string, { watchers: Set<() => void>; unsubscribe?: () => void }>();
  readonly #subscribe: ((name: string) => () => void) | undefined;

  /** `subscribe` runs for a name's first watcher, and what it returns runs when the last has left. */
  constructor(subscribe?: (name: string) => () => void) {
    this.#subscribe = subscribe;
  }

  /** Returns how to stop. */
  add(name: string, onChange: () => void): () => void {
    const entry = this.#byName.get(name) ??
      { watchers: new Set(), unsubscribe: this.#subscribe?.(name) };
    const { watchers } = entry;
    const watcher = (): void => {
      if (watchers.has(watcher)) onChange();
    };
    this.#byName.set(name, entry);
    watchers.add(watcher);
    return () => {
      if (!watchers.delete(watcher) || watchers.size > 0) return;
      this.#byName.delete(name);
      entry.unsubscribe?.();
    };
  }

  wake(name: string): void {
    this.#byName.get(name)?.watchers.forEach((watcher) => queueMicrotask(watcher));
  }

  wakeAll(): void {
    for (const name of this.#byName.keys()) this.wake(name);
  }
}

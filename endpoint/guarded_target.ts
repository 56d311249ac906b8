type Listener = EventListenerOrEventListenerObject;

/** An `EventTarget` whose listeners cannot crash the process by throwing. */
export abstract class GuardedTarget extends EventTarget {
  #guards: WeakMap<Listener, EventListener> | undefined;

  protected abstract runListener(run: () => unknown): void;

  override addEventListener(
    type: string,
    listener: Listener | null,
    options?: boolean | AddEventListenerOptions,
  ): void {
    super.addEventListener(type, listener && this.#guardOf(listener), options);
  }

  override removeEventListener(
    type: string,
    listener: Listener | null,
    options?: boolean | EventListenerOptions,
  ): void {
    super.removeEventListener(type, listener && (this.#guards?.get(listener) ?? listener), options);
  }

  #guardOf(listener: Listener): EventListener {
    this.#guards ??= new WeakMap();
    // On Deno, `@types/node` makes a second type that is called `Event`.
    const guard: EventListener = this.#guards.get(listener) ??
      ((event: unknown) =>
        this.runListener(() =>
          typeof listener === "function"
            ? listener.call(this, event as never)
            : listener.handleEvent(event as never)
        ));
    this.#guards.set(listener, guard);
    return guard;
  }
}

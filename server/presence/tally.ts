/** Who is present, each for one reason or more. It tells only of a first reason and of a last. */
export class Tally {
  readonly listeners: Set<(user: string, isPresent: boolean) => void> = new Set();
  readonly #reasons = new Map<string, number>();

  get users(): string[] {
    return [...this.#reasons.keys()];
  }

  get isUnused(): boolean {
    return this.#reasons.size + this.listeners.size === 0;
  }

  readonly count = (user: string, isReason: boolean): void => {
    const reasons = (this.#reasons.get(user) ?? 0) + (isReason ? 1 : -1);
    if (reasons > 0) this.#reasons.set(user, reasons);
    else this.#reasons.delete(user);
    if (reasons === Number(isReason)) {
      for (const listener of this.listeners) listener(user, isReason);
    }
  };
}

/** The changes that a reader has yet to get. One that undoes another leaves neither. */
export class NetChanges {
  readonly #byUser = new Map<string, boolean>();

  get isEmpty(): boolean {
    return this.#byUser.size === 0;
  }

  add(user: string, isPresent: boolean): void {
    if (!this.#byUser.delete(user)) this.#byUser.set(user, isPresent);
  }

  take(): { joined: string[]; left: string[] } {
    const joined: string[] = [], left: string[] = [];
    for (const [user, isPresent] of this.#byUser) (isPresent ? joined : left).push(user);
    this.#byUser.clear();
    return { joined, left };
  }
}

/** What a user shows to the others, encoded. Of several, the one with the highest stamp counts. */
export interface Data {
  stamp: number;
  bytes: Uint8Array;
}

export type Listener = (user: string, change: "joined" | "left" | "data") => void;

/** Who is present, each for one reason or more. It tells only of a first reason and of a last. */
export class Tally {
  readonly listeners: Set<Listener> = new Set();
  readonly #reasons = new Map<string, number>();
  /** For each user who has data, what each of its sources gave. */
  readonly #data = new Map<string, Map<unknown, Data>>();

  get users(): string[] {
    return [...this.#reasons.keys()];
  }

  get isUnused(): boolean {
    return this.#reasons.size + this.listeners.size === 0;
  }

  /** A reason that has data is its `source`, and takes that data with it when it goes. */
  count(user: string, isReason: boolean, source?: object, data?: Data): void {
    const reasons = (this.#reasons.get(user) ?? 0) + (isReason ? 1 : -1);
    if (!isReason) this.setData(user, source, undefined);
    if (reasons === 0) this.setData(user, this, undefined);
    if (reasons > 0) this.#reasons.set(user, reasons);
    else this.#reasons.delete(user);
    if (reasons === Number(isReason)) {
      for (const listener of this.listeners) listener(user, isReason ? "joined" : "left");
    }
    if (isReason && data) this.setData(user, source, data);
  }

  dataOf(user: string): Data | undefined {
    let newest: Data | undefined;
    for (const data of this.#data.get(user)?.values() ?? []) {
      if (!newest || data.stamp >= newest.stamp) newest = data;
    }
    return newest;
  }

  /** Drops the data whose source is the tally itself, if `newest` is newer. */
  outdate(user: string, newest: Data | undefined): void {
    const own = this.#data.get(user)?.get(this);
    if (own && newest && own.stamp < newest.stamp) this.setData(user, this, undefined);
  }

  /** Data whose source is the tally itself lasts until the user leaves, or `outdate`. */
  setData(user: string, source: object | undefined, data: Data | undefined): void {
    if (!(data ? this.#reasons : this.#data).has(user)) return;
    const before = this.dataOf(user), sources = this.#data.get(user) ?? new Map();
    if (data) sources.set(source, data);
    else sources.delete(source);
    if (sources.size > 0) this.#data.set(user, sources);
    else this.#data.delete(user);
    if (this.dataOf(user) === before) return;
    for (const listener of this.listeners) listener(user, "data");
  }
}

/** The changes that a reader has yet to get. One that undoes another leaves neither. */
export class NetChanges {
  readonly #byUser = new Map<string, boolean>();
  readonly #withNewData = new Set<string>();

  get isEmpty(): boolean {
    return this.#byUser.size + this.#withNewData.size === 0;
  }

  readonly add: Listener = (user, change) => {
    if (change === "data") this.#withNewData.add(user);
    else if (!this.#byUser.delete(user)) this.#byUser.set(user, change === "joined");
    else if (change === "left") this.#withNewData.delete(user);
  };

  /** `changed` are the users who are present, and whose data may not be what the reader has. */
  take(): { joined: string[]; left: string[]; changed: string[] } {
    const joined: string[] = [], left: string[] = [];
    for (const [user, isPresent] of this.#byUser) (isPresent ? joined : left).push(user);
    const changed = [...this.#withNewData].filter((user) => this.#byUser.get(user) !== false);
    this.#byUser.clear();
    this.#withNewData.clear();
    return { joined, left, changed };
  }
}

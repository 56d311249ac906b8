import type { Clock, Timer } from "../../session/clock.ts";
import type { LocalPresence } from "./local_presence.ts";
import { fromText, type News } from "./news.ts";
import { type Listener, Tally } from "./tally.ts";

/** Who is present in one group through the sessions of every server. */
export class View {
  readonly tally: Tally = new Tally();
  /** How to end each of its loops. */
  readonly loops: Set<(error: unknown) => void> = new Set();
  /** Resolves once the other servers have said who is there. */
  ready!: Promise<unknown>;
  /** Each set is also the source of that server's data. */
  readonly #byServer = new Map<string, Set<string>>();
  readonly #timers = new Set<Timer>();
  readonly #stop: () => void;

  constructor(group: string, local: LocalPresence) {
    const hear: Listener = (user, change) => {
      if (change === "data") this.tally.setData(user, own, own.dataOf(user));
      else this.tally.count(user, change === "joined", own, own.dataOf(user));
    };
    const { tally: own, stop } = local.listen(group, hear);
    for (const user of own.users) hear(user, "joined");
    this.#stop = stop;
    // Data that belongs to no session's place would otherwise come back when newer data goes.
    this.tally.listeners.add((user) => own.outdate(user, this.tally.dataOf(user)));
  }

  get servers(): string[] {
    return [...this.#byServer.keys()];
  }

  /** Returns whether the server is new to it. */
  addServer(id: string): boolean {
    return !this.#byServer.has(id) && !!this.#byServer.set(id, new Set());
  }

  /** Takes a server's news, which may come twice. */
  apply(id: string, { reset, joined, left, data }: News): void {
    this.addServer(id);
    const { tally } = this, users = this.#byServer.get(id)!;
    const everyone = new Set(reset ? joined : []), texts = new Map(data);
    for (const user of joined) if (!users.has(user) && users.add(user)) tally.count(user, true);
    for (const user of reset ? users : left) {
      if (!everyone.has(user) && users.delete(user)) tally.count(user, false, users);
    }
    for (const user of reset ? users : texts.keys()) {
      if (users.has(user)) tally.setData(user, users, fromText(texts.get(user)));
    }
  }

  /** Its users stay for a time, in which their sessions can reach another server. */
  dropServer(id: string, clock: Clock, afterMs: number): void {
    const users = this.#byServer.get(id) ?? [];
    this.#byServer.delete(id);
    const timer = clock.after(afterMs, () => {
      this.#timers.delete(timer);
      for (const user of users) this.tally.count(user, false, users);
    });
    this.#timers.add(timer);
  }

  close(): void {
    this.#stop();
    for (const timer of this.#timers) timer.cancel();
  }
}

import type { Clock, Timer } from "../../session/clock.ts";
import type { PresenceChange } from "../../endpoint/api/user_types.ts";
import type { Attendance } from "./attendance.ts";
import { Tally } from "./tally.ts";

/** Who is present in one group through the sessions of every server. */
export class View {
  readonly tally: Tally = new Tally();
  /** How to end each of its loops. */
  readonly loops: Set<(error: unknown) => void> = new Set();
  /** Resolves once the other servers have said who is there. */
  ready!: Promise<unknown>;
  readonly #byServer = new Map<string, Set<string>>();
  readonly #timers = new Set<Timer>();
  readonly #stop: () => void;

  constructor(group: string, attendance: Attendance) {
    const { users, stop } = attendance.listen(group, this.tally.count);
    for (const user of users) this.tally.count(user, true);
    this.#stop = stop;
  }

  get servers(): string[] {
    return [...this.#byServer.keys()];
  }

  /** Returns whether the server is new to it. */
  addServer(id: string): boolean {
    return !this.#byServer.has(id) && !!this.#byServer.set(id, new Set());
  }

  /** Takes a server's news, which may come twice. */
  apply(id: string, { reset, joined, left }: PresenceChange): void {
    this.addServer(id);
    const users = this.#byServer.get(id)!;
    const everyone = new Set(reset ? joined : []);
    for (const user of joined) {
      if (!users.has(user) && users.add(user)) this.tally.count(user, true);
    }
    for (const user of reset ? users : left) {
      if (!everyone.has(user) && users.delete(user)) this.tally.count(user, false);
    }
  }

  /** Its users stay for a time, in which their sessions can reach another server. */
  dropServer(id: string, clock: Clock, afterMs: number): void {
    const users = this.#byServer.get(id) ?? [];
    this.#byServer.delete(id);
    const timer = clock.after(afterMs, () => {
      this.#timers.delete(timer);
      for (const user of users) this.tally.count(user, false);
    });
    this.#timers.add(timer);
  }

  close(): void {
    this.#stop();
    for (const timer of this.#timers) timer.cancel();
  }
}

/**
 * Presence over all servers. Nothing is stored: a server with a loop over a group subscribes to every
 * other, which sends who is there and then each change. After any gap it subscribes again.
 */
import { shutDownError } from "../../errors.ts";
import { PRESENCE_WAIT_MS, SERVER_DEFAULTS } from "../../server_limits.ts";
import type { Clock, Timer } from "../../session/clock.ts";
import { checkNumber } from "../../endpoint/api/checks.ts";
import type { ServeOptions } from "../../endpoint/api/option_types.ts";
import type { PresenceChange } from "../../endpoint/api/user_types.ts";
import { atEndOfTurn, pause } from "../../endpoint/runtime.ts";
import type { Servers, Topic } from "../other_servers.ts";
import { Attendance, type Stay } from "./attendance.ts";
import { PresenceReader } from "./reader.ts";
import { NetChanges } from "./tally.ts";
import { View } from "./view.ts";

type News = PresenceChange & { group: string };

export class Presence {
  readonly attendance: Attendance;
  readonly #clock: Clock;
  readonly #servers: Servers;
  readonly #views = new Map<string, View>();
  /** By server and group, how to stop sending it news. */
  readonly #subscribers = new Map<string, Map<string, () => void>>();
  readonly #subscribe: Topic<string, void>;
  readonly #unsubscribe: Topic<string, void>;
  readonly #news: Topic<News, void>;
  readonly #stays: Topic<Stay[], void>;
  #nextLook: Timer | undefined;
  #isClosed = false;

  constructor(clock: Clock, servers: Servers, options: ServeOptions) {
    const { presenceGraceMs = SERVER_DEFAULTS.presenceGraceMs } = options;
    this.attendance = new Attendance(clock, checkNumber("presenceGraceMs", presenceGraceMs, 0));
    this.#clock = clock;
    this.#servers = servers;
    this.#subscribe = servers.topic("presence/subscribe", (group, id) => this.#serve(group, id));
    this.#unsubscribe = servers.topic("presence/unsubscribe", (group, id) => this.#drop(group, id));
    this.#news = servers.topic("presence/news", (news, id) => this.#hear(news, id));
    this.#stays = servers.topic("presence/stays", (stays) => {
      for (const stay of stays) this.attendance.stay(stay);
    });
    servers.onChange = (id) => {
      for (const [group, view] of this.#views) {
        for (const source of id ? [id] : view.servers) this.#draw(group, view, source);
      }
    };
  }

  read(group: string, signal: AbortSignal | undefined): AsyncIterableIterator<PresenceChange> {
    return new PresenceReader(group, this, signal);
  }

  open(group: string): View {
    if (this.#isClosed) throw shutDownError(`watch group "${group}"`);
    if (this.#views.has(group)) return this.#views.get(group)!;
    const view = new View(group, this.attendance);
    this.#views.set(group, view);
    view.ready = this.#servers.others().then((ids) => {
      const answers = Promise.all(ids.map((id) => this.#draw(group, view, id)));
      // A server that has just died is listed still. What one says later comes as changes.
      return pause(this.#clock, PRESENCE_WAIT_MS, answers);
    });
    this.#lookLater();
    return view;
  }

  /** A loop has left the group's view. */
  left(group: string): void {
    const view = this.#views.get(group)!;
    if (view.loops.size > 0) return;
    this.#views.delete(group);
    view.close();
    for (const id of view.servers) this.#unsubscribe.tell(id, group);
  }

  /** Ends every loop. Resolves once the other servers know whose sessions are on their way to them. */
  async close(): Promise<void> {
    const stays = this.attendance.close();
    this.#isClosed = true;
    this.#nextLook?.cancel();
    for (const [group, { loops }] of this.#views) {
      for (const end of loops) end(shutDownError(`watch group "${group}"`));
    }
    if (stays.length === 0) return;
    await Promise.all((await this.#servers.others()).map((id) => this.#stays.tell(id, stays)));
  }

  /** Subscribes to one server. Never rejects. */
  async #draw(group: string, view: View, id: string): Promise<void> {
    if (this.#views.get(group) !== view) return;
    view.addServer(id);
    await this.#subscribe.ask(id, group).catch((error) => {
      for (const end of view.loops) end(error);
    });
  }

  #hear(news: News, id: string): void {
    const view = this.#views.get(news.group);
    if (view) view.apply(id, news);
    else this.#unsubscribe.tell(id, news.group);
  }

  #serve(group: string, id: string): void {
    this.#drop(group, id);
    const changes = new NetChanges();
    const { users, stop } = this.attendance.listen(group, (user, isPresent) => {
      if (changes.isEmpty) atEndOfTurn(send);
      changes.add(user, isPresent);
    });
    const send = (): void => {
      if (changes.isEmpty || this.#subscribers.get(id)?.get(group) !== stop) return;
      this.#news.tell(id, { group, reset: false, ...changes.take() });
    };
    this.#subscribers.set(id, (this.#subscribers.get(id) ?? new Map()).set(group, stop));
    this.#news.tell(id, { group, reset: true, joined: users, left: [] });
    this.#lookLater();
  }

  #drop(group: string, id: string): void {
    const groups = this.#subscribers.get(id);
    groups?.get(group)?.();
    if (groups?.delete(group) && groups.size === 0) this.#subscribers.delete(id);
  }

  #lookLater(): void {
    const { everyMs, report } = this.#servers;
    if (this.#isClosed || everyMs === Infinity) return;
    this.#nextLook ??= this.#clock.after(everyMs, async () => {
      await this.#look().catch(report);
      this.#nextLook = undefined;
      if (this.#views.size + this.#subscribers.size > 0) this.#lookLater();
    });
  }

  /** Catches up with the servers that have come and gone. */
  async #look(): Promise<void> {
    // One that turns up while the list is on its way is not in it, and is not dead.
    const known = new Set([...this.#views.values()].flatMap((view) => view.servers));
    const subscribers = [...this.#subscribers.keys()];
    const live = new Set(await this.#servers.others());
    for (const id of subscribers.filter((id) => !live.has(id))) {
      for (const group of this.#subscribers.get(id)?.keys() ?? []) this.#drop(group, id);
    }
    // A dead server's sessions are adopted within one more look.
    const graceMs = this.attendance.graceMs + this.#servers.everyMs;
    for (const [group, view] of this.#views) {
      for (const id of view.servers) {
        if (known.has(id) && !live.has(id)) view.dropServer(id, this.#clock, graceMs);
      }
      for (const id of live) if (view.addServer(id)) this.#draw(group, view, id);
    }
  }
}

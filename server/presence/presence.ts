/**
 * Presence over all servers. Nothing is stored: a server with a loop over a group subscribes to every
 * other, which sends who is there and then each change. After any gap it subscribes again.
 */
import { encode } from "../../codec/encode.ts";
import { inspect } from "../../codec/inspect.ts";
import { checkNumber, checkSignal } from "../../endpoint/api/checks.ts";
import type { ServeOptions } from "../../endpoint/api/option_types.ts";
import type { PresenceChange, PresenceOptions } from "../../endpoint/api/user_types.ts";
import { coalesced } from "../../endpoint/promises.ts";
import { atEndOfTurn, pause } from "../../endpoint/runtime.ts";
import type { SessionHost } from "../../endpoint/session_host.ts";
import { count, MessageTooLargeError, shutDownError } from "../../errors.ts";
import { MAX_PRESENCE_BYTES, PRESENCE_WAIT_MS, SERVER_DEFAULTS } from "../../server_limits.ts";
import type { Clock, Timer } from "../../session/clock.ts";
import type { Directory } from "../directory.ts";
import type { Servers, Topic } from "../other_servers.ts";
import { LocalPresence } from "./local_presence.ts";
import { type DataText, fromText, type News, type Stay, toText } from "./news.ts";
import { PresenceReader } from "./reader.ts";
import { type Data, NetChanges } from "./tally.ts";
import { View } from "./view.ts";

type UserData = [group: string, user: string, data: DataText];

export class Presence {
  readonly local: LocalPresence;
  readonly clock: Clock;
  readonly #useToJSON: boolean | undefined;
  readonly #hasUsers: boolean;
  readonly #servers: Servers;
  readonly #views = new Map<string, View>();
  /** By server and group, how to stop sending it news. */
  readonly #subscribers = new Map<string, Map<string, () => void>>();
  readonly #subscribe: Topic<string, void>;
  readonly #unsubscribe: Topic<string, void>;
  readonly #news: Topic<News, void>;
  readonly #stays: Topic<Stay[], void>;
  readonly #userData: Topic<UserData[], void>;
  /** By group and user, data that has yet to be sent to the other servers. */
  readonly #untold = new Map<string, UserData>();
  #nextCheck: Timer | undefined;
  #stamp = 0;
  #isClosed = false;

  constructor({ clock, servers, settings }: Directory, options: ServeOptions) {
    const { presenceGraceMs = SERVER_DEFAULTS.presenceGraceMs } = options;
    this.local = new LocalPresence(clock, checkNumber("presenceGraceMs", presenceGraceMs, 0));
    this.clock = clock;
    this.#useToJSON = settings.useToJSON;
    this.#hasUsers = options.userOf !== undefined;
    this.#servers = servers;
    this.#subscribe = servers.topic("presence/subscribe", (group, id) => this.#serve(group, id));
    this.#unsubscribe = servers.topic("presence/unsubscribe", (group, id) => this.#drop(group, id));
    this.#news = servers.topic("presence/news", (news, id) => this.#hear(news, id));
    this.#stays = servers.topic("presence/stays", (stays) => {
      for (const stay of stays) this.local.stay(stay);
    });
    this.#userData = servers.topic("presence/data", (list) => {
      for (const [group, user, text] of list) {
        this.local.setUserData(group, user, fromText(text)!);
      }
    });
    servers.onChange = (id) => {
      for (const [group, view] of this.#views) {
        for (const source of id ? [id] : view.servers) this.#subscribeTo(group, view, source);
      }
    };
  }

  /** `host` is the session that `as` names, unless it has ended. */
  read(
    group: string,
    { signal, as, data }: PresenceOptions,
    host: SessionHost | undefined,
  ): AsyncIterableIterator<PresenceChange> {
    checkSignal(signal);
    if (data !== undefined && !as) throw new TypeError("presence takes data only together with as");
    if (as && !this.#hasUsers) throw new TypeError("presence's as needs a server that has userOf");
    const bytes = data === undefined ? undefined : this.#encode(data);
    const visit = host && (() => {
      const leave = this.local.visit(group, host);
      if (bytes) this.#show(group, host, bytes);
      return leave;
    });
    return new PresenceReader(group, this, signal, visit);
  }

  set(group: string, host: SessionHost | undefined, data: unknown): void {
    const bytes = this.#encode(data);
    if (host) this.#show(group, host, bytes);
  }

  open(group: string): View {
    if (this.#isClosed) throw shutDownError(`watch group "${group}"`);
    if (this.#views.has(group)) return this.#views.get(group)!;
    const view = new View(group, this.local);
    this.#views.set(group, view);
    view.ready = this.#servers.others().then((ids) => {
      const answers = Promise.all(ids.map((id) => this.#subscribeTo(group, view, id)));
      // A server that has just died is listed still. What one says later comes as changes.
      return pause(this.clock, PRESENCE_WAIT_MS, answers);
    });
    this.#checkServersLater();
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
    this.#isClosed = true;
    this.#nextCheck?.cancel();
    for (const [group, { loops }] of this.#views) {
      for (const end of loops) end(shutDownError(`watch group "${group}"`));
    }
    const stays = this.local.close();
    if (stays.length === 0) return;
    await Promise.all((await this.#servers.others()).map(async (id) => {
      await this.#stays.tell(id, stays);
      // That server now sees the stays out itself, and need not wait to find that this one has gone.
      for (const group of this.#subscribers.get(id)?.keys() ?? []) {
        await this.#news.tell(id, { group, reset: true, joined: [], left: [] });
      }
    }));
  }

  #encode(data: unknown): Uint8Array {
    // Followers get it two levels deeper, which could be past a limit.
    inspect([[data]], this.#useToJSON);
    const bytes = encode(data, Infinity, this.#useToJSON);
    if (bytes.length <= MAX_PRESENCE_BYTES) return bytes.slice();
    throw new MessageTooLargeError(
      `presence data is ${count(bytes.length)} bytes; the limit is ${count(MAX_PRESENCE_BYTES)}`,
    );
  }

  #show(group: string, host: SessionHost, bytes: Uint8Array): void {
    const { user } = host.session;
    if (user === undefined) return;
    // It replaces what this server has seen, even if that came from one whose clock is ahead.
    const seen = this.#views.get(group)?.tally.dataOf(user)?.stamp ?? 0;
    this.#stamp = Math.max(this.clock.date() * 1000, this.#stamp + 1, seen + 1);
    const data: Data = { stamp: this.#stamp, bytes };
    if (this.local.setData(group, host, data)) return;
    this.local.setUserData(group, user, data);
    if (!this.#servers.isShared) return;
    this.#untold.set(JSON.stringify([group, user]), [group, user, toText(data)]);
    this.#tellUserData().catch(this.#servers.report);
  }

  readonly #tellUserData = coalesced(async () => {
    const list = [...this.#untold.values()];
    this.#untold.clear();
    await Promise.all((await this.#servers.others()).map((id) => this.#userData.tell(id, list)));
  });

  /** Never rejects. */
  async #subscribeTo(group: string, view: View, id: string): Promise<void> {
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
    const { tally, stop } = this.local.listen(group, (user, change) => {
      if (changes.isEmpty) atEndOfTurn(send);
      changes.add(user, change);
    });
    const tell = (reset: boolean, joined: string[], left: string[], changed: string[]) => {
      const data: News["data"] = changed.map((user) => [user, toText(tally.dataOf(user))]);
      return this.#news.tell(id, { group, reset, joined, left, data });
    };
    // One at a time, so that a slow store is given the sum of the changes and not a backlog.
    const send = coalesced(() => {
      if (changes.isEmpty || this.#subscribers.get(id)?.get(group) !== stop) return;
      const { joined, left, changed } = changes.take();
      return tell(false, joined, left, changed);
    });
    this.#subscribers.set(id, (this.#subscribers.get(id) ?? new Map()).set(group, stop));
    tell(true, tally.users, [], tally.users.filter((user) => tally.dataOf(user)));
    this.#checkServersLater();
  }

  #drop(group: string, id: string): void {
    const groups = this.#subscribers.get(id);
    groups?.get(group)?.();
    if (groups?.delete(group) && groups.size === 0) this.#subscribers.delete(id);
  }

  #checkServersLater(): void {
    const { everyMs, report } = this.#servers;
    if (this.#isClosed || everyMs === Infinity) return;
    this.#nextCheck ??= this.clock.after(everyMs, async () => {
      await this.#checkServers().catch(report);
      this.#nextCheck = undefined;
      if (this.#views.size + this.#subscribers.size > 0) this.#checkServersLater();
    });
  }

  /** Catches up with the servers that have come and gone. */
  async #checkServers(): Promise<void> {
    // One that turns up while the list is on its way is not in it, and is not dead.
    const known = new Set([...this.#views.values()].flatMap((view) => view.servers));
    const subscribers = [...this.#subscribers.keys()];
    const live = new Set(await this.#servers.others());
    for (const id of subscribers.filter((id) => !live.has(id))) {
      for (const group of this.#subscribers.get(id)?.keys() ?? []) this.#drop(group, id);
    }
    // A dead server's sessions are adopted within one more check.
    const graceMs = this.local.graceMs + this.#servers.everyMs;
    for (const [group, view] of this.#views) {
      for (const id of view.servers) {
        if (known.has(id) && !live.has(id)) view.dropServer(id, this.clock, graceMs);
      }
      for (const id of live) if (view.addServer(id)) this.#subscribeTo(group, view, id);
    }
  }
}

import { encode } from "../../codec/encode.ts";
import { BufferFullError, count, shutDownError } from "../../errors.ts";
import {
  LOG_RETRY_MS,
  MAIL_TTL_MS,
  MEMORY_MAIL_BYTES,
  ONLINE_MAIL_SHARE,
} from "../../server_limits.ts";
import { LocalMailboxes } from "../../store/logs/local_mailboxes.ts";
import { MemoryTables } from "../../store/logs/memory_tables.ts";
import { keptFree } from "../../store/logs/room.ts";
import type { MailLimits, MailLogs, MailUpdate, PostResult } from "../../store/logs/types.ts";
import { checkName, checkTtl } from "../../endpoint/api/checks.ts";
import { checkOptions } from "../../endpoint/api/option_names.ts";
import type { ServeOptions } from "../../endpoint/api/option_types.ts";
import type { MailOptions } from "../../endpoint/api/user_types.ts";
import type { SessionHost, Watcher } from "../../endpoint/session_host.ts";
import { Batcher, type Pending } from "../upkeep/batcher.ts";
import type { Directory } from "../directory.ts";
import { pause } from "../../endpoint/runtime.ts";
import { encodeMessage } from "../../endpoint/channels/encode_message.ts";
import { reportedPromise } from "../../endpoint/unawaited.ts";
import { type LetterContents, Member } from "./member.ts";
import { Overdue } from "./overdue.ts";

interface Post extends Pending<void> {
  bytes: Uint8Array;
  ttlMs: number;
}

type Update = Pending<boolean> & Partial<MailUpdate>;

/** A server's mailboxes, and the sessions that read them. */
export class Mailboxes {
  logs: MailLogs;
  readonly #directory: Directory;
  readonly #limits: MailLimits;
  readonly #posts: Batcher<Post, void>;
  readonly #updates: Batcher<Update, boolean>;
  readonly #overdue: Overdue;
  readonly #members = new WeakMap<SessionHost, Member>();
  readonly #closing = Promise.withResolvers<void>();
  #isInMemory = true;
  #isClosed = false;

  constructor(directory: Directory, options: ServeOptions) {
    const { clock, ledger } = this.#directory = directory;
    this.logs = new LocalMailboxes(new MemoryTables(() => clock.date()), MEMORY_MAIL_BYTES);
    this.#limits = {
      maxBytes: ledger.limits.backlog,
      maxTotalBytes: ledger.limits.mail,
    };
    this.#posts = new Batcher(clock, (user, posts) => this.#post(user, posts));
    this.#updates = new Batcher(clock, (user, updates) => this.#update(user, updates));
    this.#overdue = new Overdue(directory, this, options.onUndelivered);
  }

  /** Keeps mail in a store. Other servers may post there, so it is swept every `everyMs`. */
  keepIn(logs: MailLogs, everyMs: number): void {
    this.logs = logs;
    this.#isInMemory = false;
    this.#overdue.everyMs = everyMs;
  }

  /** From now on, the application's code may run. */
  start(takesOverdue: boolean): void {
    if (!takesOverdue) this.#overdue.close(this.#closing.promise);
    else if (!this.#isInMemory) this.#overdue.sweeper.within(0);
  }

  /** A rejected letter is posted again as one that is overdue, so that it is reported as those are. */
  takeBack(
    host: SessionHost,
    lane: number,
    position: number,
    contents: LetterContents,
  ): Promise<void> | undefined {
    if (this.#isClosed || !this.#members.get(host)?.copies.has(lane, position)) return;
    const bytes = encode(contents);
    return new Promise((resolve, reject) =>
      this.#posts.add(host.session.user!, { bytes, size: bytes.length, ttlMs: 0, resolve, reject })
    );
  }

  add(host: SessionHost): void {
    const { id, session: { user }, storage } = host;
    const place = storage?.takeMail();
    if (user !== undefined) {
      this.#members.set(host, new Member(this, host, user, place));
      host.watch(this.#follow);
    } else if (place) {
      this.update(place.user, { left: [id] }).then((ok) => ok && storage!.setMail(() => undefined));
    }
  }

  memberOf(host: SessionHost): Pick<Member, "joined" | "left"> | undefined {
    return this.#members.get(host);
  }

  send(user: string, value: unknown, options?: MailOptions): Promise<void> {
    const { settings, ledger } = this.#directory;
    const { promise, resolve, reject } = reportedPromise(settings.report);
    try {
      checkOptions("send", options, ["channel", "ttlMs", "transaction"]);
      const { channel = "", ttlMs = MAIL_TTL_MS, transaction } = options ?? {};
      checkName(channel);
      if (this.#isClosed) throw shutDownError(`send to user "${user}"`);
      const contents: LetterContents = [channel, encodeMessage(settings, value, channel).bytes];
      const bytes = encode(contents);
      const size = bytes.length;
      const post = { bytes, size, ttlMs: checkTtl(ttlMs), resolve, reject };
      if (transaction !== undefined) {
        this.#post(user, [post], this.#directory.within(transaction).mailboxes)
          .then(([error]) => error ? reject(error) : resolve(), reject);
        return promise;
      }
      const { logs: limit } = ledger.limits;
      const free = keptFree(this.#posts.bytesOf(user), limit) +
        (this.#directory.users.isHere(user) ? 0 : ONLINE_MAIL_SHARE * limit);
      if (this.#posts.bytes + size + free > limit) throw this.#full(user, "all-full", limit);
      this.#posts.add(user, post);
    } catch (error) {
      reject(error);
    }
    return promise;
  }

  /** It goes behind the acknowledgements that are on their way, so that the session gets no repeats. */
  async join(user: string, member: string): Promise<void> {
    if (this.#updates.bytesOf(user) > 0) await this.update(user, {});
    await this.logs.join(user, member);
  }

  update(user: string, update: Partial<MailUpdate>): Promise<boolean> {
    return new Promise((resolve) => {
      this.#updates.add(user, { ...update, size: 0, resolve, reject: () => resolve(false) });
    });
  }

  /** Once the server has closed, the store is expected to fail what still waits for it. */
  report(error: unknown): void {
    if (!this.#isClosed) this.#directory.settings.report(error);
  }

  /** Resolves once what was accepted is stored, or with no store has been reported as undelivered. */
  async close(deadline: Promise<void>): Promise<void> {
    this.#isClosed = true;
    this.#closing.resolve();
    const written = Promise.all([this.#posts.finish(), this.#updates.finish()]);
    const reported = this.#overdue.close(deadline);
    if (!this.#isInMemory) {
      return await Promise.race([
        reported.then(() => written).then(() => this.#updates.finish()),
        deadline,
      ]);
    }
    await Promise.all([written, reported]);
    await this.#overdue.reportAll();
  }

  readonly #follow: Watcher = (host, transition) => this.#members.get(host)!.changed(transition);

  async #post(
    user: string,
    posts: Post[],
    logs: Pick<MailLogs, "post"> = this.logs,
  ): Promise<(void | Error)[]> {
    const results = await logs.post(user, posts, this.#limits);
    this.#overdue.sweeper.within(Math.min(...posts.map(({ ttlMs }) => ttlMs)));
    return results.map((result) => result === "stored" ? undefined : this.#full(user, result));
  }

  async #update(user: string, updates: Update[]): Promise<boolean[]> {
    const all: MailUpdate = {
      acknowledged: updates.flatMap(({ acknowledged = [] }) => acknowledged),
      expired: updates.flatMap(({ expired = [] }) => expired),
      cursors: updates.flatMap(({ cursors = [] }) => cursors),
      left: updates.flatMap(({ left = [] }) => left),
    };
    // What sessions have acknowledged, and that they have left, is known nowhere else for long.
    for (let tries = 1;; tries++) {
      try {
        await this.logs.update(user, all, this.#limits);
        return updates.map(() => true);
      } catch (error) {
        if (this.#isClosed) throw error;
        if (tries === 1) this.report(error);
        await pause(this.#directory.clock, LOG_RETRY_MS, this.#closing.promise);
      }
    }
  }

  #full(
    user: string,
    result: Exclude<PostResult, "stored">,
    maxTotalBytes = this.#limits.maxTotalBytes,
  ): BufferFullError {
    const { maxBytes } = this.#limits;
    const why = {
      "mailbox-full": `the mailbox holds its limit of ${count(maxBytes)} bytes (maxBacklogBytes)`,
      "all-full": `all mailboxes together are near their limit of ${count(maxTotalBytes)} bytes ` +
        "(a quarter of maxBufferedBytes)",
      "store-full": "all mailboxes together are near half of Valkey's memory (maxmemory)",
    }[result];
    return new BufferFullError(`cannot send to user "${user}": ${why}`);
  }
}

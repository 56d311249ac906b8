/** One opening of a Postgres store: its connections, its lease, and its upkeep. */
import {
  POSTGRES_CLOSE_MS,
  POSTGRES_READ_CONNECTIONS,
  POSTGRES_TIDY_MS,
  RENEWALS_PER_LEASE,
} from "../../server_limits.ts";
import { within } from "../lease.ts";
import { Watchers } from "../logs/watchers.ts";
import type { Claim, ClaimOptions, OpenStore, TransactionLogs } from "../store.ts";
import type { Application } from "./application.ts";
import { Claims } from "./claims.ts";
import { PostgresFeeds } from "./feeds.ts";
import { PostgresGroups } from "./groups.ts";
import { Line, type Place } from "./line.ts";
import type { LogAccess } from "./log_runs.ts";
import { LogWriter } from "./log_writer.ts";
import { MailCosts, PostgresMailboxes } from "./mailboxes.ts";
import { News, type NewsKind } from "./news.ts";
import { bytea, type Call, textOf } from "./queries.ts";
import { PostgresServers } from "./servers.ts";

export class OpenPostgres implements OpenStore {
  readonly adoptEveryMs: number;
  readonly feeds: PostgresFeeds;
  readonly mailboxes: PostgresMailboxes;
  readonly groups: PostgresGroups;
  readonly servers: PostgresServers;
  onOutage: OpenStore["onOutage"];
  onFault: OpenStore["onFault"];
  readonly #leaseMs: number;
  readonly #application: Application;
  readonly #onClosed: () => void;
  readonly #lines: Line[] = [];
  /** For the lease and for news. Nothing on it waits for a lock. */
  readonly #control: Line;
  readonly #readers: Line[];
  readonly #unavailable = new Set<Line>();
  readonly #claims: Claims;
  readonly #writer: LogWriter;
  readonly #news: News;
  readonly #access: LogAccess;
  readonly #costs: MailCosts;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #tidiedAt = -Infinity;
  #lastFault: string | undefined;
  #closing: Promise<void> | undefined;

  constructor(place: Place, leaseMs: number, application: Application, onClosed: () => void) {
    const id = crypto.randomUUID();
    const newLine = (): Line => {
      const line: Line = new Line(place, (cause) => this.#mark(line, cause));
      this.#lines.push(line);
      return line;
    };
    this.adoptEveryMs = leaseMs / RENEWALS_PER_LEASE;
    this.#leaseMs = leaseMs;
    this.#application = application;
    this.#onClosed = onClosed;
    this.#control = newLine();
    this.#readers = Array.from({ length: POSTGRES_READ_CONNECTIONS }, newLine);
    this.#claims = new Claims(id, leaseMs, newLine(), this.#read);
    this.#news = new News(id, place, this.#control, (kind, text) => this.#hear(kind, text));
    const watchers = new Watchers();
    this.#writer = new LogWriter(id, [newLine(), newLine()], {
      onCommitting: (transactionId) => this.#news.skip(transactionId),
      onWritten: (key) => watchers.wake(key),
      onFault: this.#report,
    });
    const { write, writeUnlessLocked } = this.#writer;
    this.#access = { read: this.#read, write, writeUnlessLocked, watchers };
    this.#costs = new MailCosts(this.#read);
    this.servers = new PostgresServers(id, leaseMs, this.#control);
    this.feeds = new PostgresFeeds(this.#access, application);
    this.mailboxes = new PostgresMailboxes(this.#access, this.#costs);
    this.groups = new PostgresGroups(this.#access, true);
  }

  /** Takes its lease. If it cannot, it closes. */
  async start(): Promise<void> {
    try {
      await this.servers.renew();
      await Promise.all([this.#news.start(), this.#costs.refresh()]);
    } catch (error) {
      await this.close();
      throw error;
    }
    this.#renewLater();
  }

  within(transaction: unknown): TransactionLogs {
    const access = { ...this.#access, write: this.#application.writesIn(transaction) };
    return {
      feeds: new PostgresFeeds(access, this.#application),
      mailboxes: new PostgresMailboxes(access, this.#costs),
      groups: new PostgresGroups(access, false),
    };
  }

  unowned(prefix: string): Promise<string[]> {
    return this.#list(prefix, false);
  }

  parked(prefix: string): Promise<string[]> {
    return this.#list(prefix, true);
  }

  async unpark(): Promise<void> {
    await this.#read("unpark");
  }

  async peek(key: string, record: string): Promise<Uint8Array | undefined> {
    return (await this.#read<[Uint8Array | null]>("peek", bytea(key), bytea(record)))[0][0] ??
      undefined;
  }

  claim(key: string, options: ClaimOptions): Promise<Claim | undefined> {
    return this.#claims.claim(key, options);
  }

  close(): Promise<void> {
    return this.#closing ??= this.#close();
  }

  async #close(): Promise<void> {
    clearTimeout(this.#timer);
    const stopped = this.#news.close();
    const resigned = this.#claims.releaseAll().then(() =>
      this.#control.call("resign", this.servers.id)
    );
    await within(this.#unavailable.size > 0 ? 0 : POSTGRES_CLOSE_MS, resigned.catch(() => {}));
    this.#writer.close();
    await within(
      POSTGRES_CLOSE_MS,
      Promise.all([stopped, ...this.#lines.map((line) => line.close())]),
    );
    this.#onClosed();
  }

  readonly #read: Call = (name, ...args) =>
    this.#readers.reduce((best, line) => line.load < best.load ? line : best).call(name, ...args);

  async #list(prefix: string, isParked: boolean): Promise<string[]> {
    const rows = await this.#read<[Uint8Array]>("unowned", bytea(prefix), isParked, this.#leaseMs);
    return rows.map(([name]) => textOf(name));
  }

  #hear(kind: NewsKind, text: string): void {
    if (kind === "changed") this.#access.watchers.wake(text);
    else if (kind === "pending") this.#writer.storePending(text);
    else if (kind === "taken") this.#claims.confirm(text);
    else this.servers.listener?.onMessage(text);
  }

  #renewLater(): void {
    if (this.#closing) return;
    this.#timer = setTimeout(async () => {
      try {
        if (!await this.servers.renew()) this.#recover();
        if (!this.#closing) this.#news.listen();
        this.#tidy().catch(this.#report);
      } catch (error) {
        this.#report(error as Error);
      }
      this.#renewLater();
    }, this.adoptEveryMs);
  }

  async #tidy(): Promise<void> {
    if (performance.now() - this.#tidiedAt < POSTGRES_TIDY_MS) return;
    this.#tidiedAt = performance.now();
    await this.#read("tidy_keys");
    while ((await this.#read<[boolean]>("tidy_results"))[0][0]);
  }

  /** Postgres was away or took this server for dead, so anything may have changed. */
  #recover(): void {
    this.#news.startAfresh().then(() => {
      this.#claims.confirm();
      this.#access.watchers.wakeAll();
      this.servers.listener?.onGap();
    }, this.#report);
  }

  /** An outage lasts from when the first connection goes until the last is back. */
  #mark(line: Line, cause: Error | undefined): void {
    const wasOut = this.#unavailable.size > 0;
    if (cause) this.#unavailable.add(line);
    else this.#unavailable.delete(line);
    if (this.#closing) return;
    if (!cause && line === this.#control && this.#timer) this.#recover();
    if (wasOut !== this.#unavailable.size > 0) queueMicrotask(() => this.onOutage?.(cause));
  }

  /** A lasting fault would otherwise be reported at every renewal. */
  readonly #report = (error: Error): void => {
    if (!this.#closing && error.message !== this.#lastFault) this.onFault?.(error);
    this.#lastFault = error.message;
  };
}

/**
 * Writes an opening's feeds, mailboxes and groups. Each log's work is done once and in order, and what
 * has gathered for all logs shares one transaction.
 *
 * That transaction never waits for a lock, since an application's may hold one for long. A log that
 * is locked waits in line on a second connection if that is free, and otherwise is tried again later.
 */
import { count, HoldfastError } from "../../errors.ts";
import {
  POSTGRES_BATCH,
  POSTGRES_LOCK_MS,
  POSTGRES_LOCKED_MS,
  POSTGRES_RETRY_MS,
  POSTGRES_SILENCE_MS,
} from "../../server_limits.ts";
import { storeClosedError } from "../store.ts";
import { codeOf, type Line } from "./line.ts";
import { type LogOutcome, type Work, type WriteLog, writeLogs, type Writing } from "./log_runs.ts";

const LOCK_TIMEOUT = "55P03";

interface Job extends PromiseWithResolvers<unknown> {
  work: Work;
  size: number;
  /** Whether it is dropped if the log is locked. */
  givesUp: boolean;
}

interface Queue {
  jobs: Job[];
  /** Whether it is in a transaction, or resting before its next try. */
  isBusy: boolean;
  /** Since when a transaction has held it, and whether that has been reported. */
  lockedAt?: number;
  isReported?: boolean;
  retry?: ReturnType<typeof setTimeout>;
}

/** A connection, and the count of its transactions, which tells whether the last was committed. */
interface Writer {
  id: string;
  line: Line;
  writes: number;
  isBusy: boolean;
}

export interface LogWriterOwner {
  /** A transaction of its own is about to commit, and then `onWritten` is called for each log. */
  onCommitting(transactionId: string): void;
  onWritten(key: string): void;
  onFault(error: Error): void;
}

export class LogWriter {
  readonly #owner: LogWriterOwner;
  readonly #main: Writer;
  readonly #waiter: Writer;
  readonly #queues = new Map<string, Queue>();
  #isClosed = false;

  constructor(id: string, lines: [Line, Line], owner: LogWriterOwner) {
    this.#owner = owner;
    [this.#main, this.#waiter] = lines.map((line, at) => (
      { id: `${id}/${at}`, line, writes: 0, isBusy: false }
    ));
  }

  readonly write: WriteLog = (key, work, size = 0) => this.#add(key, work, size, false);

  readonly writeUnlessLocked = <T>(key: string, work: Work<T>): Promise<T | undefined> =>
    this.#queues.get(key)?.lockedAt ? Promise.resolve(undefined) : this.#add(key, work, 0, true);

  /** Stores what the SQL functions have added to a log. Any write does that first. */
  storePending(key: string): void {
    if (!this.#queues.has(key)) this.write(key, () => {}).catch(this.#report);
  }

  close(): void {
    this.#isClosed = true;
    for (const { jobs, retry } of this.#queues.values()) {
      clearTimeout(retry);
      for (const job of jobs) job.reject(storeClosedError());
    }
    this.#queues.clear();
  }

  readonly #report = (error: Error): void => {
    if (!this.#isClosed) this.#owner.onFault(error);
  };

  #add<T>(key: string, work: Work<T>, size: number, givesUp: boolean): Promise<T> {
    if (this.#isClosed) return Promise.reject(storeClosedError());
    const job = { work, size, givesUp, ...Promise.withResolvers<unknown>() };
    if (!this.#queues.has(key)) this.#queues.set(key, { jobs: [], isBusy: false });
    this.#queues.get(key)!.jobs.push(job);
    this.#runMain();
    return job.promise as Promise<T>;
  }

  async #runMain(): Promise<void> {
    const main = this.#main;
    if (main.isBusy) return;
    main.isBusy = true;
    await new Promise((resolve) => setImmediate(resolve));
    for (let batch; (batch = this.#nextBatch(this.#queues)).length > 0;) {
      await this.#transact(main, batch);
    }
    main.isBusy = false;
  }

  #nextBatch(queues: Iterable<[string, Queue]>): [string, Job[]][] {
    const batch: [string, Job[]][] = [];
    let { steps, bytes }: { steps: number; bytes: number } = POSTGRES_BATCH;
    for (const [key, queue] of queues) {
      if (batch.length === POSTGRES_BATCH.names || steps <= 0 || bytes <= 0) break;
      if (queue.isBusy) continue;
      let length = 0;
      while (length < queue.jobs.length && steps-- > 0 && bytes > 0) {
        bytes -= queue.jobs[length++].size;
      }
      queue.isBusy = true;
      batch.push([key, queue.jobs.slice(0, length)]);
    }
    return batch;
  }

  /** Never rejects. */
  async #transact(writer: Writer, batch: [string, Job[]][]): Promise<void> {
    let outcomes: LogOutcome[];
    try {
      outcomes = await this.#commit(writer, batch);
    } catch (reason) {
      const isLocked = codeOf((reason as Error).cause) === LOCK_TIMEOUT;
      outcomes = batch.map(([, jobs]) =>
        isLocked ? "locked" : jobs.map(() => ({ status: "rejected", reason }))
      );
    }
    if (!this.#isClosed) batch.forEach(([key], at) => this.#settle(key, outcomes[at]));
  }

  #commit(writer: Writer, batch: [string, Job[]][]): Promise<LogOutcome[]> {
    const waits = writer === this.#waiter, number = ++writer.writes;
    const works = batch.map(([key, jobs]): [string, Work[]] => [key, jobs.map(({ work }) => work)]);
    let inDoubt: LogOutcome[] | undefined;
    return writer.line.run(async (call, client) => {
      if (inDoubt && (await call("last_write", writer.id))[0][0] === number) return inDoubt;
      // A server that is paused in the middle must not keep its locks.
      await client.query(
        `begin isolation level read committed; set local lock_timeout = ${
          waits ? POSTGRES_LOCK_MS : 1
        };
         set local statement_timeout = 0;
         set local idle_in_transaction_session_timeout = ${POSTGRES_SILENCE_MS / 2}`,
      );
      const writing: Writing = { mark: [writer.id, number] };
      const outcomes = await writeLogs(call, works, waits, writing);
      this.#owner.onCommitting(writing.transactionId!);
      inDoubt = outcomes;
      await client.query("commit");
      return outcomes;
    });
  }

  #settle(key: string, outcome: LogOutcome): void {
    const queue = this.#queues.get(key)!;
    if (outcome === "locked") return this.#locked(key, queue);
    // It goes to the back, so that a busy log does not keep the others out of a full batch.
    this.#queues.delete(key);
    if (outcome !== "has-pending") {
      queue.jobs.splice(0, outcome.length).forEach((job, at) => {
        const result = outcome[at];
        if (result.status === "fulfilled") job.resolve(result.value);
        else job.reject(result.reason);
      });
    }
    if (queue.jobs.length > 0) this.#queues.set(key, { jobs: queue.jobs, isBusy: false });
    this.#owner.onWritten(key);
    this.#runMain();
  }

  #locked(key: string, queue: Queue): void {
    for (const job of queue.jobs) if (job.givesUp) job.resolve(undefined);
    queue.jobs = queue.jobs.filter((job) => !job.givesUp);
    if (queue.jobs.length === 0) return void this.#queues.delete(key);
    const lockedMs = performance.now() - (queue.lockedAt ??= performance.now());
    const waiter = this.#waiter;
    if (lockedMs >= POSTGRES_LOCKED_MS && !queue.isReported) {
      queue.isReported = true;
      const message =
        `a transaction has held ${JSON.stringify(key)} for ${count(POSTGRES_LOCKED_MS)} ms, ` +
        "and other writes to it are waiting (inside that transaction, give each one { transaction })";
      this.#report(new HoldfastError(message));
    }
    if (waiter.isBusy) {
      const delayMs = Math.min(POSTGRES_RETRY_MS, 1 + lockedMs);
      queue.retry = setTimeout(() => (queue.isBusy = false, this.#runMain()), delayMs);
      return;
    }
    waiter.isBusy = true;
    queue.isBusy = false;
    this.#transact(waiter, this.#nextBatch([[key, queue]])).then(() => waiter.isBusy = false);
  }
}

import { decode } from "../../codec/decode.ts";
import type { ServeOptions } from "../../endpoint/api/option_types.ts";
import type { UndeliveredMessage } from "../../endpoint/api/user_types.ts";
import { pause } from "../../endpoint/runtime.ts";
import { count, HoldfastError } from "../../errors.ts";
import { MAX_TTL_MS } from "../../limits.ts";
import { HAND_OVER_GRACE_MS, MAIL_LEASE_MS } from "../../server_limits.ts";
import type { OverdueLetter } from "../../store/logs/types.ts";
import type { Directory } from "../directory.ts";
import { Sweeper } from "../upkeep/sweeper.ts";
import type { Mailboxes } from "./mailboxes.ts";
import type { LetterContents } from "./member.ts";

/** Reports the letters that nobody acknowledged in time. One is deleted only once it is reported. */
export class Overdue {
  everyMs = Infinity;
  readonly sweeper: Sweeper;
  readonly #directory: Directory;
  readonly #mailboxes: Mailboxes;
  readonly #onUndelivered: (message: UndeliveredMessage) => unknown;
  /** Ends the wait for the handlers that are running. */
  #stopWaiting = (): void => {};
  #isLate = false;
  /** The calls of `onUndelivered` that are running. */
  readonly #running = new Set<Promise<void>>();

  constructor(
    directory: Directory,
    mailboxes: Mailboxes,
    onUndelivered: ServeOptions["onUndelivered"],
  ) {
    this.#directory = directory;
    this.#mailboxes = mailboxes;
    this.#onUndelivered = onUndelivered ?? (({ user, channel }) => {
      const message = `a message for user "${user}" on channel "${channel}" was never ` +
        "acknowledged, or was rejected (onUndelivered would get its value)";
      directory.settings.report(new HoldfastError(message));
    });
    this.sweeper = new Sweeper(
      directory,
      async () => Math.min(await this.#sweep(0), this.everyMs),
    );
  }

  /** Looks for no more, and waits for no handler past the deadline. */
  async close(deadline: Promise<void>): Promise<void> {
    deadline.then(() => {
      this.#isLate = true;
      this.#stopWaiting();
    });
    await this.sweeper.close();
  }

  /** Reports every letter, because the memory that holds them is about to go. */
  async reportAll(): Promise<void> {
    while (await this.#sweep(MAX_TTL_MS + MAIL_LEASE_MS) <= 0);
    const running = this.#running;
    await pause(this.#directory.clock, HAND_OVER_GRACE_MS, Promise.all(running));
    if (running.size === 0) return;
    const message = "the shutdown's time was up before onUndelivered had finished with " +
      `${count(running.size)} letters, which no store has (raise timeoutMs)`;
    this.#directory.settings.report(new HoldfastError(message));
  }

  async #sweep(aheadMs: number): Promise<number> {
    const { letters, nextMs, lost } = await this.#mailboxes.logs.takeOverdue(aheadMs);
    if (lost) {
      const message = `the store has lost ${count(lost)} of the messages in users' mailboxes`;
      this.#directory.settings.report(new HoldfastError(message));
    }
    if (letters.length === 0) return nextMs;
    const reported = Promise.all(letters.map((letter) => {
      const report: Promise<void> = this.#report(letter).then(() =>
        void this.#running.delete(report)
      );
      this.#running.add(report);
      return report;
    }));
    if (this.#isLate) return 0;
    const { promise, resolve } = Promise.withResolvers<void>();
    this.#stopWaiting = resolve;
    reported.then(() => resolve());
    await pause(this.#directory.clock, MAIL_LEASE_MS, promise);
    return 0;
  }

  /** After a throw, the letter comes due again. */
  async #report({ user, number, bytes }: OverdueLetter): Promise<void> {
    try {
      const [channel, message] = decode(bytes) as LetterContents;
      await this.#onUndelivered({ user, channel, value: decode(message.slice()) });
      await this.#mailboxes.update(user, { expired: [number] });
    } catch (error) {
      this.#directory.settings.report(error);
    }
  }
}

import { decode } from "../../codec/decode.ts";
import { HoldfastError, messageOf } from "../../errors.ts";
import { LOG_PAGE_BYTES, LOG_RETRY_MS, STORED_LETTER_RUNS } from "../../server_limits.ts";
import type { Timer } from "../../session/clock.ts";
import { Copies } from "../../session/lanes/copies.ts";
import type { Transition } from "../../session/lifecycle.ts";
import type { Letter } from "../../store/logs/types.ts";
import type { SessionHost } from "../../endpoint/session_host.ts";
import type { MailPlace, StoragePart } from "../../endpoint/storage_part.ts";
import type { Mailboxes } from "./mailboxes.ts";

export type LetterContents = [channel: string, message: Uint8Array];

/** Letters are numbered from 1. */
const NO_LETTER = 0;

/**
 * One session's place in its user's mailbox. It copies letters onto the session's lanes, and tells
 * the mailbox which the client has acknowledged. With a store its cursor is committed with the copies,
 * so a session that moves misses nothing and gets nothing twice.
 */
export class Member {
  /** `joined` resolves once letters are owed to it, and `left` after its end. Neither rejects. */
  readonly joined: Promise<void>;
  left: Promise<unknown> | undefined;
  readonly copies: Copies;
  readonly #mailboxes: Mailboxes;
  readonly #host: SessionHost;
  readonly #user: string;
  /** The last letter that it has copied or passed. Absent until it has joined. */
  #cursor: number | undefined;
  /** Letters whose acknowledgement the mailbox has yet to store. */
  #acknowledged: number[] = [];
  #unwatch: (() => void) | undefined;
  #retry: Timer | undefined;
  #mayHaveMail = true;
  #isReading = false;
  #hasReported = false;

  constructor(mailboxes: Mailboxes, host: SessionHost, user: string, place: MailPlace | undefined) {
    this.#mailboxes = mailboxes;
    this.#host = host;
    this.#user = user;
    this.copies = new Copies(host.life.lanes, this.#moved);
    if (place) this.#restore(place);
    this.joined = this.#join();
  }

  changed(transition: Transition): void {
    if (transition === "linked") this.#read();
    if (transition !== "ended") return;
    this.#unwatch?.();
    this.#retry?.cancel();
    if (this.#host.life.outcome!.reason !== "suspended") this.left = this.#leave();
  }

  /** Its record, as things stand. */
  readonly place = (): MailPlace => ({
    user: this.#user,
    cursor: this.#cursor,
    acknowledged: this.#acknowledged,
    copies: this.copies.undelivered,
    runs: this.copies.runs.slice(-STORED_LETTER_RUNS),
  });

  #restore({ user, cursor, acknowledged, copies, runs = [] }: MailPlace): void {
    this.copies.runs = runs;
    // After a change to `userOf`, what it has of the old mailbox stays owed to others.
    const isSame = user === this.#user;
    if (isSame) this.#cursor = cursor;
    else this.#mailboxes.update(user, { left: [this.#host.id] });
    for (const [lane, positions] of copies) {
      for (const [position, number] of positions) {
        this.copies.mark(lane, position, isSame ? number : NO_LETTER);
      }
    }
    if (isSame) this.#moved(acknowledged);
  }

  async #join(): Promise<void> {
    const { id, life, storage } = this.#host;
    const { logs } = this.#mailboxes;
    try {
      if (this.#cursor === undefined) {
        // The session's record comes first, so that whoever owns it next knows to leave.
        storage?.setMail(this.place);
        if (storage && (!await storage.committed() || life.outcome)) return;
        await this.#mailboxes.join(this.#user, id);
        this.#cursor = 0;
        if (storage) this.#confirmJoin(storage).catch((error) => this.#mailboxes.report(error));
      }
      if (life.outcome) return;
      this.#unwatch = logs.watch(this.#user, () => {
        this.#mayHaveMail = true;
        this.#read();
      });
      this.#read();
    } catch (cause) {
      this.#fail(cause);
    }
  }

  /** A join is not fenced, so it may have landed after the session's next owner had left. */
  async #confirmJoin(storage: StoragePart): Promise<void> {
    storage.setMail(this.place);
    if (await storage.committed() || await storage.goesOnElsewhere()) return;
    await this.#mailboxes.update(this.#user, { left: [this.#host.id] });
  }

  async #leave(): Promise<void> {
    const { id, storage } = this.#host;
    await this.joined;
    if (storage && !await storage.committed() && storage.mayHaveNewOwner) return;
    await this.#mailboxes.update(this.#user, { left: [id] });
  }

  get #hasRoom(): boolean {
    const { state, closing, peerClosing } = this.#host.life;
    const isReady = state === "connected" && !closing && !peerClosing && !!this.#unwatch;
    return isReady && !this.#retry && this.copies.hasRoomFor(this.#acknowledged.length + 1);
  }

  async #read(): Promise<void> {
    if (this.#isReading) return;
    this.#isReading = true;
    try {
      while (this.#mayHaveMail && this.#hasRoom) await this.#readPage();
    } catch (cause) {
      this.#fail(cause);
    }
    this.#isReading = false;
  }

  async #readPage(): Promise<void> {
    const { id, life, storage } = this.#host;
    const before = this.#cursor!;
    this.#mayHaveMail = false;
    const page = await this.#mailboxes.logs.read(this.#user, id, before, LOG_PAGE_BYTES);
    if (page === "not-a-member") {
      // A server that was paused may have lost the session without knowing. A commit finds that out.
      storage?.setMail(this.place);
      await storage?.committed();
      const message = "it fell too far behind its user's other sessions (maxBacklogBytes or " +
        "maxBufferedBytes), or the store lost its mailbox";
      return life.end({ reason: "aborted", message });
    }
    if (page.through === before) return;
    this.#mayHaveMail = true;
    if (life.outcome || life.closing || life.peerClosing) return;
    if (page.letters.every((letter) => this.#copy(letter))) this.#cursor = page.through;
    this.copies.want();
    storage?.setMail(this.place, page.letters.length > 0);
    if (storage && !await storage.committed()) return;
    await this.#mailboxes.update(this.#user, { cursors: [[id, this.#cursor!]] });
  }

  /** Returns whether it can go on to the next. */
  #copy({ number, bytes }: Letter): boolean {
    const { id, life: { clock }, settings, session } = this.#host;
    const [channel, message] = decode(bytes) as LetterContents;
    try {
      if (!this.copies.add(channel, message, number)) {
        this.#retry = clock.after(LOG_RETRY_MS, this.#tryAgain);
        return false;
      }
    } catch (cause) {
      const why = `a message for user "${this.#user}" stays in the mailbox, because session ` +
        `${id} cannot take it: ${messageOf(cause)}`;
      if (!this.#hasReported) settings.report(new HoldfastError(why, { cause }), session);
      this.#hasReported = true;
    }
    this.#cursor = number;
    return true;
  }

  readonly #tryAgain = (): void => {
    this.#retry?.cancel();
    this.#retry = undefined;
    this.#read();
  };

  readonly #moved = async (acknowledged: number[]): Promise<void> => {
    const { storage } = this.#host;
    this.#acknowledged.push(...acknowledged);
    storage?.setMail(this.place);
    if (acknowledged.length > 0) {
      if (!await this.#mailboxes.update(this.#user, { acknowledged })) return;
      const stored = new Set(acknowledged);
      this.#acknowledged = this.#acknowledged.filter((number) => !stored.has(number));
      storage?.setMail(this.place);
    }
    // Later, because this may be the middle of a lane's own work.
    queueMicrotask(this.#tryAgain);
  };

  /** A session that could not get its mail would miss some, and never know. */
  #fail(cause: unknown): void {
    const { life } = this.#host;
    if (life.outcome) return;
    life.end({ reason: "aborted", message: "its mailbox cannot be read", cause });
    this.#mailboxes.report(cause);
  }
}

/** Copies stdin to a session and the session to stdout, until both are done. */
import { isatty } from "node:tty";
import {
  type Protocol,
  type Session,
  SessionClosedError,
  SessionLostError,
  type Side,
} from "../mod.ts";
import { messageOf } from "./failure.ts";
import { inputChunks, writeOutput } from "./streams.ts";
import { clearStatus } from "./terminal.ts";

/**
 * A message is acknowledged when the peer's loop takes it, which is before the peer has written it
 * anywhere. The loop takes this last, empty one only after it has written all the others.
 */
const TRAILER = new Uint8Array(0);

export type EitherSession = Session<Protocol, Side>;

export class Transfer {
  sent = 0;
  received = 0;
  readonly #session: EitherSession;

  constructor(session: EitherSession) {
    this.#session = session;
  }

  /** Resolves once each side has written out all that the other read in. */
  async run(): Promise<void> {
    const session = this.#session;
    const output = this.#copyOutput();
    try {
      await Promise.race([this.#copyInput(), output.then(() => this.#inputUnwanted())]);
      // If these two fail, `closed` says whether it matters.
      if (this.sent > 0) session.send(TRAILER).catch(() => {});
      session.end().catch(() => {});
      await output;
      await this.#delivered();
    } catch (error) {
      if (error instanceof SessionLostError) await output.catch(() => {});
      else session.abort(messageOf(error));
      throw error;
    }
  }

  async #copyInput(): Promise<void> {
    for await (const chunk of inputChunks()) {
      this.sent += chunk.length;
      await this.#session.send(chunk).catch((error) => {
        if (!(error instanceof SessionClosedError)) throw error;
        throw new Error("the peer closed the session before the end of the input");
      });
    }
  }

  async #copyOutput(): Promise<void> {
    const toTerminal = isatty(1);
    for await (const message of this.#session.messages({ reuse: true })) {
      const bytes = typeof message === "string" ? new TextEncoder().encode(message) : message;
      if (!(bytes instanceof Uint8Array)) {
        throw new Error("the peer sent a message that is neither bytes nor text");
      }
      if (toTerminal) clearStatus();
      this.received += bytes.length;
      await writeOutput(bytes);
    }
  }

  /** After the peer's end: resolves when the rest of the input is no longer worth waiting for. */
  async #inputUnwanted(): Promise<void> {
    const typed = isatty(0);
    // Someone who came to receive should not have to press Ctrl-D.
    if (typed && (this.received > 0 || !isatty(1))) return;
    await this.#delivered();
    // Only its next read can tell whether a pipe or a file had more to deliver.
    if (!typed) await new Promise(() => {});
  }

  async #delivered(): Promise<void> {
    const lost = await this.#session.closed;
    if (!lost) return;
    if (lost.reason !== "closed-by-peer") throw lost;
    // A program that closes once it has what it wants leaves the trailer unread.
    for await (const { value } of lost.unacknowledged) {
      if ((value as Uint8Array).length > 0) throw lost;
    }
  }
}

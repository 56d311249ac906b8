/**
 * The two sockets of a connection to Valkey, which are made together and given up together.
 *
 * `data` carries the requests. It never subscribes, because Valkey closes a subscriber that has 32 MB
 * of replies to read. `control` carries the subscriptions and other small things that must
 * not wait behind a long transfer.
 *
 * A line is given up when it owes an answer and no byte comes. A request on its way out shows no
 * progress, since the buffers on the path take megabytes at once. So `data` gets more time for a large
 * request, and meanwhile the pings on `control` show that Valkey is still there.
 */
import { VALKEY_SILENCE_CHECKS, VALKEY_SLOW_BYTES_PER_MS } from "../../server_limits.ts";
import type { Address } from "./address.ts";
import { Line } from "./line.ts";
import { Script } from "./script.ts";

/** `"hung-up"` means that `data` was closed by a Valkey that still answered on `control`. */
export type Fault = "silent" | "hung-up" | "lost";

export interface LinePairHost {
  /** Throws if the node is not one to use. */
  vet(line: Line): Promise<void>;
  /** How many times the usual silence to bear once the pair is open. */
  patience(): number;
  /** The size of the oldest request that awaits its answer. */
  sendingBytes(): number;
  onFault(fault: Fault): void;
}

export class LinePair {
  readonly data: Line;
  readonly control: Line;
  readonly #silenceMs: number;
  readonly #host: LinePairHost;
  readonly #watchdog: ReturnType<typeof setInterval>;
  #state: "opening" | "open" | "closed" = "opening";
  #timedOut = false;

  constructor(address: Address, silenceMs: number, host: LinePairHost) {
    this.#host = host;
    this.data = new Line(address, () => this.#dataBroke());
    this.control = new Line(address, () => this.#fail("lost"));
    this.#silenceMs = silenceMs;
    // Checks are counted and the clock is not read, so a stall of this process is no silence.
    this.#watchdog = setInterval(() => this.#check(), silenceMs / VALKEY_SILENCE_CHECKS);
  }

  /** Connects and loads the scripts, or closes and rejects. */
  async open(): Promise<void> {
    try {
      await this.data.connect();
      await this.#host.vet(this.data);
      await Promise.all([
        this.data.send(["PING"]),
        ...Script.all.map(({ source }) => this.data.send(["SCRIPT", "LOAD", source])),
      ]);
      if (this.#state === "opening") await this.control.connect();
      if (!this.data.ready || !this.control.ready) throw new Error("it closed the connection");
      this.#state = "open";
    } catch (error) {
      this.close();
      throw this.#timedOut ? new Error("it does not answer") : error;
    }
  }

  close(): void {
    this.#state = "closed";
    clearInterval(this.#watchdog);
    this.data.close();
    this.control.close();
  }

  #check(): void {
    // In units of the usual silence.
    const data = this.data.check() / VALKEY_SILENCE_CHECKS;
    const control = this.control.check() / VALKEY_SILENCE_CHECKS;
    if (this.#state === "opening") {
      this.#timedOut = Math.max(data, control) >= 1;
      if (this.#timedOut) this.close();
      return;
    }
    const patience = this.#host.patience();
    const sending = this.#host.sendingBytes() / VALKEY_SLOW_BYTES_PER_MS / this.#silenceMs;
    if (control >= patience || data >= patience * (1 + sending)) this.#fail("silent");
  }

  #dataBroke(): void {
    if (this.#state !== "open") return;
    this.control.send(["PING"]).then(() => this.#fail("hung-up"), () => this.#fail("lost"));
  }

  #fail(fault: Fault): void {
    if (this.#state !== "open") return;
    this.close();
    this.#host.onFault(fault);
  }
}

import { VALKEY_PROBE_MS } from "../../server_limits.ts";
import { storeClosedError } from "../store.ts";
import type { Address } from "./address.ts";
import { Line } from "./line.ts";
import { describe, hasCode } from "./refusals.ts";

/** Lines on which to ask nodes and Sentinels where things are. One that fails or is slow is dropped. */
export class Probes {
  readonly #lines = new Map<string, Line>();
  #isClosed = false;

  /** The error names the address, and has no password. */
  async ask(address: Address, commands: string[][], mayBeOpen = false): Promise<unknown[]> {
    const { name } = address;
    if (this.#isClosed) throw storeClosedError();
    const known = this.#lines.get(name);
    const line = known?.ready ? known : new Line(address, () => {});
    let silentChecks = 0;
    // Checks are counted and the clock is not read, so a stall of this process is no silence.
    const watchdog = setInterval(() => ++silentChecks === 4 && line.close(), VALKEY_PROBE_MS / 4);
    try {
      if (line !== known) {
        known?.close();
        this.#lines.set(name, line);
        await line.connect();
      }
      return await Promise.all(commands.map((command) => line.send(command)));
    } catch (error) {
      line.close();
      // A Sentinel often has no users, though its primary does.
      if (mayBeOpen && hasCode(error, "WRONGPASS")) {
        const anonymous = { ...address, username: undefined, password: undefined };
        return await this.ask(anonymous, commands).catch(() => {
          throw new Error(`${name}: ${describe(error, address)}`);
        });
      }
      throw new Error(
        `${name}: ${silentChecks >= 4 ? "it does not answer" : describe(error, address)}`,
      );
    } finally {
      clearInterval(watchdog);
    }
  }

  close(): void {
    this.#isClosed = true;
    for (const line of this.#lines.values()) line.close();
  }
}

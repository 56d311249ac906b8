/** The ownership of one key in Valkey. */
import { Buffer } from "node:buffer";
import { type Change, type Claim, ClaimEndedError } from "../store.ts";
import type { Argument, Script } from "./script.ts";
import { COMMIT, CONFIRM, ERASE, READ, RELEASE } from "./scripts.ts";

/** Where a key that has no owner is listed. */
export type KeySet = "free" | "parked";

export interface ClaimHost {
  /** Runs a script on this claim's key. */
  run(script: Script, args: () => Argument[]): Promise<unknown>;
  /** The claim is over. There is an error unless its owner ended it. */
  onOver(error?: ClaimEndedError): void;
}

export class ValkeyClaim implements Claim {
  readonly records = new Map<string, Uint8Array>();
  readonly #key: string;
  readonly #host: ClaimHost;
  #fence = "";
  #version = 0;
  #ended: ClaimEndedError | undefined;

  /** `state` is the key's hash, as names and values in turn. */
  constructor(key: string, state: Buffer[], host: ClaimHost) {
    this.#key = key;
    this.#host = host;
    for (let at = 0; at < state.length; at += 2) {
      const field = state[at].toString();
      const value = state[at + 1];
      if (field.startsWith("r:")) this.records.set(field.slice(2), new Uint8Array(value));
      else if (field === "fence") this.#fence = value.toString();
      else if (field === "version") this.#version = Number(value.toString());
    }
  }

  async commit({ records, append, remove, freesSpace }: Change): Promise<void> {
    const version = this.#version + 1;
    const set: Argument[] = [];
    const unset: Argument[] = [];
    for (const [name, bytes] of new Map(records)) {
      if (bytes) set.push(`r:${name}`, Buffer.from(bytes));
      else unset.push(`r:${name}`);
    }
    await this.#run(COMMIT, [
      version,
      set.length / 2,
      unset.length,
      append.length,
      remove.length,
      freesSpace ? 1 : 0,
      ...set,
      ...unset,
      ...append.map(({ log, offset, bytes }) => {
        if (!Number.isSafeInteger(offset)) throw new RangeError(`${offset} is not an offset`);
        return Buffer.concat([Buffer.from(position(log, offset)), bytes]);
      }),
      ...remove.flatMap(({ log, from, to }) => range(log, from, to)),
    ]);
    this.#version = version;
  }

  async read(log: string, from: number, maxBytes: number): Promise<Uint8Array[]> {
    const head = Buffer.byteLength(position(log, 0));
    const most = Math.min(maxBytes, Number.MAX_SAFE_INTEGER);
    const entries = await this.#run(READ, [...range(log, from, Infinity), head, most]) as Buffer[];
    return entries.map((entry) => new Uint8Array(entry.subarray(head)));
  }

  /** Finds out whether the claim still stands, and if so puts off the key's expiry. Never rejects. */
  async confirm(): Promise<void> {
    await this.#run(CONFIRM, []).catch(() => {});
  }

  async release(set: KeySet = "free"): Promise<void> {
    if (this.#ended) return;
    // If Valkey never hears of it, the key is free when the lease ends.
    await this.#letGo(RELEASE, "released", set).catch(() => {});
  }

  park(): Promise<void> {
    return this.release("parked");
  }

  async erase(): Promise<void> {
    if (this.#ended) throw this.#ended;
    // "data-lost" is as good as done, and is what a repeat after a lost reply gets.
    if (await this.#letGo(ERASE, "erased") === "taken") throw this.#endedBy("taken");
  }

  async #letGo(script: Script, how: string, ...args: Argument[]): Promise<string> {
    this.#ended = new ClaimEndedError("taken", `${this.#key} was ${how}`);
    this.#host.onOver();
    return String(await this.#host.run(script, () => [this.#fence, this.#version, ...args]));
  }

  async #run(script: Script, args: Argument[]): Promise<unknown> {
    if (this.#ended) throw this.#ended;
    const reply = await this.#host.run(script, () => [this.#fence, this.#version, ...args]);
    if (!Buffer.isBuffer(reply)) return reply;
    const error = this.#endedBy(reply.toString() as ClaimEndedError["reason"]);
    if (!this.#ended) this.#host.onOver(this.#ended = error);
    throw this.#ended;
  }

  #endedBy(reason: ClaimEndedError["reason"]): ClaimEndedError {
    return new ClaimEndedError(
      reason,
      reason === "taken"
        ? `${this.#key} has another owner now`
        : `Valkey has lost data that was committed to ${this.#key}`,
    );
  }
}

/** Sorts by log and then by offset. Quoted, no log's name is the start of another's. */
function position(log: string, offset: number): string {
  const bounded = Math.max(0, Math.min(offset, 2 ** 53));
  return JSON.stringify(log) + bounded.toString(16).padStart(14, "0");
}

function range(log: string, from: number, to: number): string[] {
  return [`[${position(log, from)}`, `(${position(log, to)}`];
}

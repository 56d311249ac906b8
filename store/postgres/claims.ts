/** An opening's claims on keys. Their commits and releases go to Postgres together, in one statement. */
import { POSTGRES_BATCH } from "../../server_limits.ts";
import { type Change, type Claim, ClaimEndedError, type ClaimOptions } from "../store.ts";
import { rowsOf, withoutRemoved } from "./changes.ts";
import type { Line } from "./line.ts";
import { bytea, type Call, columnsOf, textOf } from "./queries.ts";

type Fate = "held" | ClaimEndedError["reason"];

/** What Postgres knows a claim by, and how it has ended if it has. */
interface Held {
  readonly key: string;
  readonly fence: number;
  version: number;
  ended?: ClaimEndedError;
  readonly onEnded: ClaimOptions["onEnded"];
}

interface Step extends PromiseWithResolvers<Fate> {
  held: Held;
  kind: "commit" | "confirm" | "free" | "parked" | "erase";
  change?: Change;
}

export class Claims {
  readonly #id: string;
  readonly #leaseMs: number;
  readonly #line: Line;
  readonly #read: Call;
  /** If it takes over its own key, it has two claims on it for a moment. */
  readonly #held = new Map<string, Held[]>();
  #steps: Step[] = [];
  #sending: Promise<void> | undefined;
  #claimsMade = 0;

  /** It has `line` to itself, and shares `read`. */
  constructor(id: string, leaseMs: number, line: Line, read: Call) {
    this.#id = id;
    this.#leaseMs = leaseMs;
    this.#line = line;
    this.#read = read;
  }

  async claim(key: string, { takeOver, onEnded }: ClaimOptions): Promise<Claim | undefined> {
    const id = this.#id;
    const [state, ...records] = await this.#read<[number, number, Uint8Array, Uint8Array]>(
      "claim",
      ...[id, this.#leaseMs, bytea(key), `${id}:${++this.#claimsMade}`, takeOver],
    );
    if (!state) return;
    const held: Held = { key, fence: state[0], version: state[1], onEnded };
    this.#held.set(key, [...this.#held.get(key) ?? [], held]);
    return {
      records: new Map(records.map(([, , name, bytes]) => [textOf(name), bytes])),
      commit: async (change) => {
        if (held.ended) throw held.ended;
        this.#check(held, await this.#submit(held, "commit", withoutRemoved(change)));
        held.version++;
      },
      read: async (log, from, maxBytes) => {
        if (held.ended) throw held.ended;
        const [[fate], ...entries] = await this.#read<[Fate, Uint8Array]>(
          "read_entries",
          ...[id, bytea(key), held.fence, held.version],
          ...[bytea(log), from, Math.min(maxBytes, 2 ** 53)],
        );
        this.#check(held, fate);
        return entries.map(([, bytes]) => bytes);
      },
      release: () => this.#release(held, "free"),
      park: () => this.#release(held, "parked"),
      erase: async () => {
        if (held.ended) throw held.ended;
        this.#end(held, new ClaimEndedError("taken", `${key} was erased`));
        // "data-lost" is as good as done, and is what a repeat after a lost answer gets.
        if (await this.#submit(held, "erase") === "taken") throw endedBy("taken", key);
      },
    };
  }

  /** Finds out whether the claims on a key, or on all keys, still stand. */
  confirm(key?: string): void {
    const some = key === undefined ? [...this.#held.values()].flat() : this.#held.get(key) ?? [];
    for (const held of some) {
      this.#submit(held, "confirm").then((fate) => this.#check(held, fate)).catch(() => {});
    }
  }

  async releaseAll(): Promise<void> {
    for (const held of [...this.#held.values()].flat()) this.#release(held, "free");
    await this.#sending;
  }

  /** If Postgres never hears of it, the key is free when the lease ends. */
  async #release(held: Held, kind: "free" | "parked"): Promise<void> {
    if (held.ended) return;
    this.#end(held, new ClaimEndedError("taken", `${held.key} was released`));
    await this.#submit(held, kind).catch(() => {});
  }

  #check(held: Held, fate: Fate): void {
    if (fate === "held") return;
    if (held.ended) throw held.ended;
    const error = endedBy(fate, held.key);
    this.#end(held, error);
    queueMicrotask(() => held.onEnded(error));
    throw error;
  }

  #end(held: Held, error: ClaimEndedError): void {
    const others = this.#held.get(held.key)!.filter((other) => other !== held);
    if (others.length > 0) this.#held.set(held.key, others);
    else this.#held.delete(held.key);
    held.ended = error;
  }

  #submit(held: Held, kind: Step["kind"], change?: Change): Promise<Fate> {
    const step = { held, kind, change, ...Promise.withResolvers<Fate>() };
    this.#steps.push(step);
    this.#sending ??= this.#sendAll();
    return step.promise;
  }

  async #sendAll(): Promise<void> {
    // The sessions that one read has woken all commit in this turn.
    await new Promise((resolve) => setImmediate(resolve));
    while (this.#steps.length > 0) await this.#send(this.#nextBatch());
    this.#sending = undefined;
  }

  /** A key has one step in a batch at most. All servers lock keys in the same order. */
  #nextBatch(): Step[] {
    const batch = new Map<string, Step>();
    let bytes = 0;
    this.#steps = this.#steps.filter((step) => {
      const isFull = batch.size >= POSTGRES_BATCH.names || bytes >= POSTGRES_BATCH.bytes;
      if (isFull || batch.has(step.held.key)) return true;
      batch.set(step.held.key, step);
      for (const entry of step.change?.append ?? []) bytes += entry.bytes.length;
    });
    return [...batch.keys()].sort().map((key) => batch.get(key)!);
  }

  async #send(steps: Step[]): Promise<void> {
    const claims = steps.map(({ held, kind }) => [bytea(held.key), held.fence, held.version, kind]);
    const args = [...columnsOf(claims, 4), ...rowsOf(steps.map(({ change }) => change))];
    try {
      const fates = await this.#line.call<[Fate]>("use_claims", this.#id, ...args);
      steps.forEach((step, at) => step.resolve(fates[at][0]));
    } catch (error) {
      if (steps.length === 1) return steps[0].reject(error);
      // One at a time, only those at fault fail.
      for (const step of steps) await this.#send([step]);
    }
  }
}

function endedBy(reason: ClaimEndedError["reason"], key: string): ClaimEndedError {
  const message = reason === "taken"
    ? `${key} has another owner now`
    : `Postgres has lost data that was committed to ${key}`;
  return new ClaimEndedError(reason, message);
}

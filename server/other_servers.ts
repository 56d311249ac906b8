import { count, HoldfastError, messageOf } from "../errors.ts";
import { ASK_AGAIN_MS, MAX_ASKS } from "../server_limits.ts";
import type { Clock } from "../session/clock.ts";
import type { SharedServers } from "../store/store.ts";
import { guard } from "../endpoint/promises.ts";
import { pause } from "../endpoint/runtime.ts";

/** A message that has an `ask` gets an answer, which has the same `ask` and no topic. */
interface Message {
  from: string;
  topic?: string;
  ask?: number;
  data?: unknown;
  error?: string;
}

/** It may run twice for one message. What it takes and returns must survive JSON. */
type Handler<Data, Answer> = (data: Data, from: string) => Answer | Promise<Answer>;

export interface Topic<Data, Answer> {
  /** Sends a message, which is lost if that server is cut off from the store. */
  tell(id: string, data: Data): Promise<void>;
  /** Resolves to `undefined` if that server has died or left. */
  ask(id: string, data: Data): Promise<Answer | undefined>;
  /** The answers of this server and of every other. */
  askAll(data: Data): Promise<Answer[]>;
}

/** Talks to the other servers on a shared store. With no such store, there are none. */
export class Servers {
  /** Called when messages to this server may have been lost, and when another has come or come back. */
  onChange = (_id?: string): void => {};
  /** How often to look for servers that have died. */
  everyMs = Infinity;
  readonly #clock: Clock;
  readonly #report: (error: unknown) => void;
  readonly #handlers = new Map<string, Handler<never, unknown>>();
  readonly #asked = new Map<number, (answer: Message | undefined) => void>();
  readonly #answering = new Set<string>();
  readonly #hello = this.topic("hello", (_, from) => this.onChange(from));
  #shared: SharedServers | undefined;
  #asks = 0;
  #isClosed = false;

  constructor(clock: Clock, report: (error: unknown) => void) {
    this.#clock = clock;
    this.#report = report;
  }

  /** Empty with no shared store. */
  get id(): string {
    return this.#shared?.id ?? "";
  }

  get isShared(): boolean {
    return this.#shared !== undefined;
  }

  async join(shared: SharedServers, everyMs: number): Promise<void> {
    this.#shared = shared;
    this.everyMs = everyMs;
    await shared.listen({
      onMessage: (text) => guard(() => this.#receive(JSON.parse(text)), this.report),
      onGap: () => {
        this.#greet().catch(this.report);
        this.onChange();
      },
    });
    await this.#greet();
  }

  async others(): Promise<string[]> {
    return await this.#shared?.others() ?? [];
  }

  topic<Data, Answer>(topic: string, handler: Handler<Data, Answer>): Topic<Data, Answer> {
    this.#handlers.set(topic, handler);
    const ask = (id: string, data: Data) =>
      this.#ask(id, topic, data) as Promise<Answer | undefined>;
    return {
      tell: (id, data) => this.#send(id, { topic, data }).catch(this.report),
      ask,
      askAll: async (data) => {
        const others = this.others().then((ids) => Promise.all(ids.map((id) => ask(id, data))));
        const [own, theirs] = await Promise.all([handler(data, ""), others]);
        return [own, ...theirs.filter((answer) => answer !== undefined)] as Answer[];
      },
    };
  }

  /** The store is about to close, which fails whatever still waits for it. */
  close(): void {
    this.#isClosed = true;
    for (const answer of this.#asked.values()) answer(undefined);
  }

  readonly report = (error: unknown): void => {
    if (!this.#isClosed) this.#report(error);
  };

  async #greet(): Promise<void> {
    for (const id of await this.others()) this.#hello.tell(id, null);
  }

  #send(id: string, message: Omit<Message, "from">): Promise<void> {
    return this.#shared!.tell(id, JSON.stringify({ ...message, from: this.#shared!.id }));
  }

  async #ask(id: string, topic: string, data: unknown): Promise<unknown> {
    const ask = ++this.#asks;
    let answer: Message | undefined;
    // The first answer counts. A repeat that crossed it finds the work done, and says that it did none.
    const answered = new Promise((resolve) => {
      this.#asked.set(ask, (got) => resolve(answer ??= got));
    });
    try {
      for (let left = MAX_ASKS; left > 0; left--) {
        if (this.#isClosed) throw new HoldfastError("the server has shut down");
        await this.#send(id, { topic, ask, data });
        await pause(this.#clock, ASK_AGAIN_MS, answered);
        if (answer?.error) throw new HoldfastError(`another server failed: ${answer.error}`);
        if (answer || !(await this.others()).includes(id)) return answer?.data;
      }
    } finally {
      this.#asked.delete(ask);
    }
    const waitedMs = count(MAX_ASKS * ASK_AGAIN_MS);
    throw new HoldfastError(`server ${id} is on the store, and gave no answer in ${waitedMs} ms`);
  }

  async #receive(message: Message): Promise<void> {
    const { from, topic, ask, data } = message;
    if (topic === undefined) return this.#asked.get(ask!)?.(message);
    // A question that is put again while it is being dealt with would get a different answer, and first.
    const key = `${from} ${ask}`;
    if (ask !== undefined && this.#answering.has(key)) return;
    const answer: Omit<Message, "from"> = { ask };
    this.#answering.add(key);
    try {
      answer.data = await this.#handlers.get(topic)?.(data as never, from);
    } catch (error) {
      if (ask === undefined) throw error;
      answer.error = messageOf(error);
    } finally {
      this.#answering.delete(key);
    }
    if (ask !== undefined) await this.#send(from, answer);
  }
}

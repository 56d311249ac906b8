/** A real client and server in one process, stepped so that one stage runs at a time. */
import "./traps.ts";
import { MAX_ACK_DELAY_MS } from "../../limits.ts";
import type { Session } from "../../mod.ts";
import { invoke } from "../../endpoint/calls/incoming_call.ts";
import { hookFor } from "../../endpoint/calls/streams.ts";
import type { SessionHost } from "../../endpoint/session_host.ts";
import { connectOn } from "../../client/connect.ts";
import { atEndOfTurn, realRuntime } from "../../endpoint/runtime.ts";
import { serveOn } from "../../server/serve.ts";
import type { Acceptor, Transport } from "../../transport/link.ts";
import { InvalidMeasurement } from "./probe.ts";
import { HeldClock, HeldSocket } from "./wire.ts";

export const STAGES = ["hook", "encode", "write", "decode", "middleware"] as const;
export type Stage = typeof STAGES[number];

/** Hears when a stage starts and stops. A large message enters some stages several times. */
export interface Meter {
  enter(stage: Stage): void;
  leave(): void;
}

export const NO_METER: Meter = { enter() {}, leave() {} };

/**
 * Extra work that proves the instruments. It is planted where production code calls out: in a hook,
 * a middleware or the link. To plant some in the encoder, send a value that has a getter.
 */
export type Plants = Partial<Record<Exclude<Stage, "encode">, () => void>>;

type Invocation = Parameters<typeof invoke>;

const ADDRESS = "tcp://127.0.0.1:1";
/** A round needs a few. Many more means that a message is stuck. */
const MAX_EXCHANGES = 1000;

/** One end of the link, with the clock of the session there. */
class Side {
  readonly link: HeldSocket;
  readonly clock = new HeldClock();

  constructor(link: HeldSocket) {
    this.link = link;
  }

  /** Lets this side read all that is waiting, and write all that it will. */
  async run(): Promise<void> {
    const { link } = this;
    link.deliver();
    // A session writes at the end of the turn, so it takes two quiet turns to be sure.
    for (let quiet = 0; quiet < 2;) {
      const { writes } = link;
      await new Promise<void>(atEndOfTurn);
      quiet = link.deliver() || link.writes > writes ? 0 : quiet + 1;
    }
  }
}

export class Pipeline implements AsyncDisposable {
  /** What the method was last given. */
  delivered: unknown;
  readonly #sending: Side;
  readonly #receiving: Side;
  readonly #plants: Plants;
  readonly #hook: (value: unknown) => unknown;
  readonly #service: Invocation[0];
  readonly #values: unknown[] = [];
  #arrived = 0;
  #client!: Session;
  #close!: () => Promise<void>;

  private constructor(plants: Plants) {
    [this.#sending, this.#receiving] = HeldSocket.pair().map((link) => new Side(link));
    this.#plants = plants;
    const beforeSend = (value: unknown) => (plants.hook?.(), value);
    const context = { settings: { beforeSend } } as unknown as SessionHost;
    this.#hook = hookFor(context, "beforeSend", "take")!;
    this.#service = {
      methods: { take: (input: unknown) => void (this.delivered = input) },
      middleware: [(_context, next) => (plants.middleware?.(), next())],
    };
  }

  static async open(plants: Plants = {}): Promise<Pipeline> {
    const pipeline = new Pipeline(plants);
    await pipeline.#runUntil(pipeline.#connect());
    return pipeline;
  }

  /** Takes `count` messages through every stage, until the sender has their acknowledgement. */
  async round(value: unknown, count: number, meter: Meter = NO_METER): Promise<void> {
    const values = this.#values;
    const client = this.#client;
    this.#arrived = 0;

    meter.enter("hook");
    for (let i = 0; i < count; i++) values[i] = this.#hook(value);
    meter.leave();

    meter.enter("encode");
    for (let i = 0; i < count; i++) client.send(values[i]);
    meter.leave();

    await this.#step("write", this.#sending, meter);
    for (let exchanges = 0; client.stats.bufferedBytes > 0; exchanges++) {
      if (exchanges === MAX_EXCHANGES) break;
      await this.#step("decode", this.#receiving, meter);
      await this.#step("write", this.#sending, meter);
    }
    if (this.#arrived !== count || client.stats.bufferedBytes > 0) {
      throw new InvalidMeasurement(`the round stalled after ${this.#arrived} of ${count} messages`);
    }

    meter.enter("middleware");
    for (let i = 0; i < count; i++) {
      await invoke(this.#service, { method: "take", input: values[i] } as Invocation[1]);
    }
    meter.leave();
  }

  /** Steps both sides with nothing to do, which shows what the stepping itself costs. */
  async idle(meter: Meter): Promise<void> {
    await this.#step("write", this.#sending, meter);
    await this.#step("decode", this.#receiving, meter);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#runUntil(this.#close());
  }

  async #step(stage: Stage, side: Side, meter: Meter): Promise<void> {
    const { other } = side.link;
    const { writes } = other;
    const reads = side.link.hasInput;
    meter.enter(stage);
    await side.run();
    if (reads && side === this.#receiving) {
      side.clock.advance(MAX_ACK_DELAY_MS);
      await side.run();
    }
    meter.leave();
    if (other.writes > writes) {
      throw new InvalidMeasurement(`work escaped its scope: the other side wrote during ${stage}`);
    }
  }

  async #runUntil(done: Promise<void>): Promise<void> {
    let settled = false;
    const watched = done.finally(() => settled = true);
    watched.catch(() => {});
    const sides = [this.#sending, this.#receiving];
    for (let exchanges = 0; !settled; exchanges++) {
      if (exchanges === MAX_EXCHANGES) throw new Error("the sessions are stuck opening or closing");
      for (const side of sides) await side.run();
    }
    // A side's last words in the handshake come after `connect` has resolved.
    for (const side of [...sides, ...sides]) await side.run();
    return watched;
  }

  async #connect(): Promise<void> {
    const { link } = this.#sending;
    const { write: plantedWrite, decode: plantedDecode } = this.#plants;
    if (plantedWrite) {
      const write = link.write.bind(link);
      link.write = (bytes) => (plantedWrite(), write(bytes));
    }
    let acceptor: Acceptor;
    const transport: Transport = {
      listen(url, _options, given) {
        acceptor = given;
        return Promise.resolve({ url: url.href, close: () => Promise.resolve() });
      },
      dial() {
        acceptor.link(link.other.toLink());
        return Promise.resolve(link.toLink());
      },
    };
    const runtimeOf = ({ clock }: Side) => ({ ...realRuntime, clock, transport });
    // The two clocks run at different speeds, which heartbeats would take for a dead link.
    const heartbeatMs = 2 ** 31;
    const server = await serveOn(runtimeOf(this.#receiving), ADDRESS, {
      heartbeatMs,
      afterReceive: plantedDecode && ((value) => (plantedDecode(), value)),
      onSession: async (session) => {
        for await (const message of session) this.#values[this.#arrived++] = message;
        await session.close();
      },
    });
    this.#client = await connectOn(runtimeOf(this.#sending), ADDRESS, { heartbeatMs });
    this.#close = async () => {
      await this.#client.close();
      await server.shutdown();
    };
  }
}

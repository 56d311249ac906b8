/** Either side of the work that every driver is put through. One process loads one driver. */
import { setTimeout as sleep } from "node:timers/promises";
import {
  type Driver,
  type Endpoint,
  type Receive,
  type Setup,
  usualWindow,
  type Wait,
} from "../drivers/driver.ts";
import { percentiles } from "../harness/statistics.ts";
import { idOf, type Message, type Messages, messagesOf, type Payload, sizeOf } from "./messages.ts";

/** A receiver hands back a window in this many parts, so that the sender never runs dry. */
const CREDITS_PER_WINDOW = 4;
/** For the messages that a library is still writing after they have left its queue. */
const SPARE_BUFFERS = 8;

const connected = latch();
let endpoint: Endpoint;
let payload: Payload;
let messages: Messages;
let window: number | undefined;
let outcome: Promise<Record<string, number>>;
let receive: Receive = (message) => {
  throw new Error(`message ${idOf(message)} arrived before any run`);
};

/** Node 20, which ZeroMQ may run on, has no `Promise.withResolvers`. */
function latch(): { promise: Promise<void>; resolve(): void } {
  let resolve!: () => void;
  return { promise: new Promise((settle) => resolve = settle), resolve };
}

/** A failed check ends the process, since some libraries swallow what a listener throws. */
function deliver(message: Message): Wait {
  try {
    return receive(message);
  } catch (error) {
    console.error(error);
    process.exit(1);
  }
}

async function load(module: string, setup: Setup): Promise<Driver> {
  const driver: Driver = (await import(module)).driver;
  payload = setup.payload;
  window = driver.window?.(payload);
  messages = messagesOf(
    payload,
    driver.borrows ? (window ?? usualWindow(payload)) + SPARE_BUFFERS : 1,
  );
  return driver;
}

export async function listen(module: string, setup: Setup): Promise<string> {
  const driver = await load(module, setup);
  return driver.listen(setup, deliver, (accepted) => {
    endpoint = accepted;
    connected.resolve();
  });
}

export async function accepted(): Promise<void> {
  await connected.promise;
}

export async function dial(module: string, setup: Setup): Promise<void> {
  const driver = await load(module, setup);
  endpoint = await driver.dial(setup, deliver);
}

/** Waits for the end of the run that `count` or `watch` began. */
export function result(): Promise<Record<string, number>> {
  return outcome;
}

// One way, as fast as the receiver takes it.

let credits = 0;
let flooded = 0;
let counted = 0;

/** Sends for `ms`, and resolves to how many messages that was. */
export async function flood(ms: number): Promise<number> {
  let wake = () => {};
  receive = () => {
    credits++;
    wake();
  };
  // Reading the clock costs as much as sending a small message.
  const clockMask = sizeOf(payload) < 4096 ? 255 : sizeOf(payload) < 65_536 ? 15 : 0;
  const deadline = performance.now() + ms;
  const first = flooded;
  let id = first;
  for (let last = false; !last; id++) {
    while (window && id >= window + credits * window / CREDITS_PER_WINDOW) {
      await new Promise<void>((resolve) => wake = resolve);
    }
    last = (id & clockMask) === 0 && performance.now() >= deadline;
    const wait = endpoint.send(messages.make(id, last));
    if (wait) await wait;
  }
  await endpoint.flush?.();
  flooded = id;
  return id - first;
}

/** Like `flood`, but paced by the store: at most `inFlight` messages are waiting for it. */
export async function persist(ms: number, inFlight: number): Promise<number> {
  const deadline = performance.now() + ms;
  const first = flooded;
  let last = false;
  await Promise.all(Array.from({ length: inFlight }, async () => {
    while (!last) {
      last = flooded % inFlight === 0 && performance.now() >= deadline;
      await endpoint.persist!(messages.make(flooded++, last));
    }
  }));
  return flooded - first;
}

/** Starts the clock, and checks each message of a flood until its last. */
export function count(givesCredit = true): void {
  const creditEvery = givesCredit && window ? window / CREDITS_PER_WINDOW : 0;
  const credit = messagesOf(payload === "object" ? payload : 8).make(0, false);
  const first = counted;
  const start = performance.now();
  outcome = new Promise((resolve) => {
    receive = (message) => {
      if (messages.check(message, counted++)) {
        resolve({ received: counted - first, seconds: (performance.now() - start) / 1000 });
      }
      if (creditEvery && counted % creditEvery === 0) return endpoint.send(credit);
    };
  });
}

// There and back.

export function echo(): void {
  receive = (message) => endpoint.send(message);
}

/** Counts exchanges until a deadline. It times each one only when they go one at a time. */
class Stopwatch {
  running = true;
  finished = 0;
  readonly #durations: number[] = [];
  readonly #timeEach: boolean;
  readonly #ms: number;
  readonly #start = performance.now();
  #previous = this.#start;

  constructor(ms: number, inFlight: number) {
    this.#ms = ms;
    this.#timeEach = inFlight === 1;
  }

  lap(): void {
    if (++this.finished % 64 !== 0 && !this.#timeEach) return;
    const now = performance.now();
    if (this.#timeEach) this.#durations.push(now - this.#previous);
    this.#previous = now;
    this.running = now - this.#start < this.#ms;
  }

  read(): Record<string, number> {
    const perSecond = this.finished / (performance.now() - this.#start) * 1000;
    return this.#timeEach ? { perSecond, ...percentiles(this.#durations) } : { perSecond };
  }
}

/** Sends a new message for each one that comes back. */
export async function exchange(ms: number, inFlight: number): Promise<Record<string, number>> {
  const { promise: done, resolve } = latch();
  const stopwatch = new Stopwatch(ms, inFlight);
  let sent = 0;
  receive = (message: Message) => {
    messages.check(message, stopwatch.finished);
    stopwatch.lap();
    if (stopwatch.running) return endpoint.send(messages.make(sent++, false));
    if (stopwatch.finished === sent) resolve();
  };
  while (sent < inFlight && stopwatch.running) await endpoint.send(messages.make(sent++, false));
  await endpoint.flush?.();
  await done;
  return stopwatch.read();
}

export async function call(ms: number, inFlight: number): Promise<Record<string, number>> {
  const stopwatch = new Stopwatch(ms, inFlight);
  let sent = 0;
  await Promise.all(Array.from({ length: inFlight }, async () => {
    while (stopwatch.running) {
      const id = sent++;
      messages.check(await endpoint.call!(messages.make(id, false)), id);
      stopwatch.lap();
    }
  }));
  return stopwatch.read();
}

// A steady trickle, through a cut.

let pulsing = false;
let marking = false;
let pulsed = 0;
let firstPulse = latch();

/** Sends about one message a millisecond until `rest`. */
export async function pulse(): Promise<void> {
  pulsing = true;
  marking = false;
  while (pulsing) {
    await endpoint.send(messages.make(pulsed++, marking));
    await sleep(1);
  }
}

/** Marks the messages from now on as sent after the cut. */
export function mark(): void {
  marking = true;
}

/** Resolves to the number of the next message. */
export function rest(): number {
  pulsing = false;
  return pulsed;
}

/** Finds the longest silence, and the messages skipped, from `first` to the first marked one. */
export function watch(first: number): void {
  let next = first;
  let lost = 0;
  let silenceMs = 0;
  let previous: number | undefined;
  firstPulse = latch();
  outcome = new Promise((resolve) => {
    receive = (message) => {
      const id = idOf(message);
      if (id < first) return;
      if (id < next) throw new Error(`message ${id} came again or late, after ${next - 1}`);
      const now = performance.now();
      silenceMs = Math.max(silenceMs, now - (previous ?? now));
      previous = now;
      firstPulse.resolve();
      lost += id - next;
      next = id + 1;
      if (messages.check(message, id)) resolve({ silenceMs, lost });
    };
  });
}

/** Waits until `watch` has seen a message. */
export function flowing(): Promise<void> {
  return firstPulse.promise;
}

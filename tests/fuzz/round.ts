/** One seed: a rogue peer against a real server or client that runs a busy application. */
import assert from "node:assert/strict";
import { FrameType } from "../../codec/frame.ts";
import { HoldfastError } from "../../mod.ts";
import { connectOn } from "../../client/connect.ts";
import { serveOn } from "../../server/serve.ts";
import { SocketLink } from "../../transport/socket_link.ts";
import { aborted, handedBack, MiB, range, take } from "../support/pair.ts";
import { isCutShort } from "../support/reports.ts";
import { Rogue } from "./rogue.ts";
import { Dice, FedSocket, VirtualClock } from "./world.ts";

const URL = "tcp://127.0.0.1:1";
const STEPS = 120;
const LIMITS = { maxMessageBytes: 100_000, heartbeatMs: 20_000, resumeTimeoutMs: 20_000 };
/** Far more than honest moves add up to, and far less than a believed length would cost. */
const MOST_BUFFERED_BYTES = 2 * MiB;

/** Throws if the fuzzed side crashes, hangs or hoards. Adds what the round reached to `tally`. */
export async function fuzzRound(seed, tally) {
  const dice = new Dice(seed);
  const clock = new VirtualClock();
  const rogue = new Rogue(dice);
  const app = new Application(dice, tally);
  const links = [];
  const newLink = (type) => {
    const link = new FedSocket(dice, (frame) => rogue.hear(frame));
    link.feed(rogue.greeting(type, app.sessions.length > 0));
    links.push(link);
    return new SocketLink(link, { transport: "tcp", address: "fuzzer" });
  };
  let acceptor;
  let listening = true;
  const transport = {
    dial: () =>
      listening ? Promise.resolve(newLink(FrameType.WELCOME)) : Promise.reject(new Error("down")),
    listen: (_url, _options, given) => (acceptor = given, { url: URL, close() {} }),
  };
  const runtime = { clock, transport, random: (bytes) => bytes.map(() => dice.below(256)) };
  const options = {
    ...LIMITS,
    methods: app.methods,
    onLost() {},
    onRejected: () => app.count("rejections heard"),
    onError: (error) => isCutShort(error) || app.faults.push(error),
  };
  options.onCallError = (error, { method }) =>
    app.run(() => Promise.reject(error), /each|collect/.test(method));
  if (dice.chance(0.2)) options.maxCalls = 4;
  const server = seed % 2
    ? await serveOn(runtime, URL, {
      ...options,
      onSession: app.start,
      userOf: () => "rogue",
      onUndelivered: () => app.count("mail undelivered"),
      rateLimit: dice.pick([undefined, undefined, { messagesPerSecond: 20, callsPerSecond: 5 }]),
    })
    : undefined;
  if (!server) app.start(await connectOn(runtime, URL, { ...options, startOffline: true }));

  for (let step = 0; step < STEPS && app.sessions.at(-1)?.state !== "closed"; step++) {
    if (server && (links.at(-1)?.closed !== false || dice.chance(0.01))) {
      acceptor.link(newLink(FrameType.HELLO));
    }
    if (links.at(-1)?.closed === false) links.at(-1).feed(rogue.next());
    if (dice.chance(0.3)) app.act();
    if (dice.chance(0.5)) continue;
    await clock.advance(dice.pick([0, 0, 20, 200]));
    if (dice.chance(0.03)) links.at(-1)?.[Symbol.dispose]();
    for (const { stats: { bufferedBytes } } of app.sessions) {
      assert.ok(
        bufferedBytes >= 0 && bufferedBytes < MOST_BUFFERED_BYTES,
        `it holds ${bufferedBytes} bytes`,
      );
    }
  }

  await clock.advance();
  listening = false;
  for (const link of links) link[Symbol.dispose]();
  for (const session of app.sessions) app.run(() => session.close());
  if (server) app.run(() => server.shutdown());
  do await clock.advance(3_000); while (app.running.size > 0 && clock.now() < 200_000);
  assert.deepEqual([...app.running].map(String), [], "these never finished");
  assert.equal(clock.timers.size, 0, "a timer was left behind");
  for (const session of app.sessions) {
    const loss = await session.closed;
    app.count(`ended ${loss?.reason ?? "in order"}`);
    if (loss) await handedBack(loss);
    // Any other error is a crash that happened to be caught.
    if (loss?.cause && loss.cause.name !== "ProtocolError") throw loss.cause;
  }
  for (const fault of [...app.faults, ...links.map((link) => link.fault)]) assert.ifError(fault);
}

class Application {
  sessions = [];
  running = new Set();
  faults = [];
  #dice;
  #tally;

  constructor(dice, tally) {
    this.#dice = dice;
    this.#tally = tally;
  }

  methods = {
    echo: (input) => (this.count("methods run"), input),
    once: (_, { id }) => void (id && this.count("queued calls run")),
    wait: (_, { signal }) => this.run(() => aborted(signal)),
    count: (total) => ReadableStream.from(range(total === 30 ? 30 : 1)),
    collect: (items) =>
      this.run(
        () =>
          Array.fromAsync(
            items[Symbol.asyncIterator] ? items : [],
            () => this.count("input items"),
          ),
        true,
      ),
    feed: (_, { session: { server }, after, signal }) => {
      if (after) this.count("follows resumed");
      return server?.feed("feed").read({ after, signal });
    },
    who: (data, { session, signal }) =>
      session.server?.group("all").presence({ signal, as: session, data }),
    async *each(items) {
      yield* items;
    },
  };

  start = (session) => {
    this.sessions.push(session);
    this.run(() => session.server?.group("all").add(session));
    this.run(async () => {
      for await (const message of session) {
        this.count("messages");
        await session.send(message);
      }
    });
    this.run(async () => {
      const channel = session.channel("a");
      for await (const batch of channel.batches({ maxMessages: 3 })) {
        this.count("batches");
        await channel.sendAll(batch);
      }
    });
  };

  act() {
    const session = this.sessions.at(-1);
    if (!session) return;
    const dice = this.#dice;
    const options = { timeoutMs: dice.pick([undefined, 100]) };
    const items = () => ReadableStream.from(range(20));
    this.run(
      dice.chance(0.01) ? () => session.close() : dice.pick([
        () => session.send(new Uint8Array(dice.pick([10, 10, 10, 70_000]))),
        () => session.channel("b", { overflow: "drop-oldest" }).send(new Uint8Array(500)),
        () => session.channel(dice.pick(["a", "b"])).flush(),
        () =>
          session.call("any", dice.pick([1, items()]), options).then(() => this.count("results")),
        () =>
          take(session.stream("any", dice.pick([1, items()]), options), 3).then((all) =>
            all.length && this.count("streams read")
          ),
        () =>
          take(session.follow("any"), 3).then(
            (all) => all.length && this.count("follows read"),
            ignoreBadCursor,
          ),
        () => session.server?.feed("feed", { maxMessages: 4 }).append(new Uint8Array(100)),
        () => session.server?.user("rogue").send(1, { channel: dice.pick(["", "b"]) }),
      ]),
    );
  }

  /** A task has to finish, and may fail only as the API says, unless the peer chose its input. */
  async run(task, mayThrow = false) {
    this.running.add(task);
    try {
      await task();
    } catch (error) {
      const expected = error instanceof HoldfastError || error instanceof DOMException;
      if (!expected && !mayThrow) this.faults.push(error);
    }
    this.running.delete(task);
  }

  count(what) {
    this.#tally[what] = (this.#tally[what] ?? 0) + 1;
  }
}

function ignoreBadCursor(error) {
  if (!/a cursor must be text/.test(error.message)) throw error;
}

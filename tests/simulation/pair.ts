/** The story of one client, one server and one session, with every kind of channel and call. */
import assert from "node:assert/strict";
import { connectOn } from "../../client/connect.ts";
import { serveOn } from "../../server/serve.ts";
import { isCutShort } from "../support/reports.ts";
import { CallBook } from "./calls.ts";
import { Disk } from "./disk.ts";
import { Network } from "./network.ts";
import { Traffic } from "./traffic.ts";
import { Process } from "./world.ts";

const ADDRESS = "tcp://server:1";
const STORM_MS = 6_000;

/** The reasons that a session may be lost for, by how the story ends. */
const ENDINGS = {
  finish: [],
  close: ["closed-by-peer"],
  leave: ["closed-by-peer", "expired", "aborted"],
  abort: ["aborted", "expired", "unknown-session"],
  expire: ["expired", "unknown-session", "closed-by-peer"],
};

export class PairStory {
  failure = Promise.withResolvers();

  constructor(world) {
    const { chance } = this.world = world;
    this.chance = chance;
    this.network = new Network(world, chance.pick([0, 0.5, 0.95]));
    this.calls = new CallBook(chance);
    this.ending = chance.pick(["finish", "finish", "close", "close", "abort", "expire"]);
    const stores = chance.pick([[], [], [], [], ["client"], ["server"], ["client", "server"]]);
    this.stored = stores.length > 0;
    const [client, server] = this.sides = ["client", "server"].map((name) => ({
      name,
      disk: stores.includes(name) ? new Disk(world) : undefined,
      options: {
        heartbeatMs: chance.pick([200, 1_000, 5_000]),
        windowBytes: chance.pick([600, 8_000, 100_000, 4_000_000]),
        resumeTimeoutMs: this.ending === "expire" ? chance.scale(3_000) : 200_000,
        closeTimeoutMs: 200_000,
        handshakeTimeoutMs: 2_000,
      },
    }));
    // A finished channel is forgotten, so an application that may restart keeps its channels open.
    const traffic = (channel, from, to) =>
      new Traffic(chance, channel, from, to, channel === "" || !this.stored);
    this.traffic = ["", "a", "b"].slice(0, 1 + chance.below(3)).flatMap((
      name,
    ) => [traffic(name, client, server), traffic(name, server, client)]);
    if (chance.hit(0.3)) {
      this.traffic.push(
        traffic("lossy", client, server),
        Object.assign(traffic("lossy", server, client), { sizes: [] }),
      );
    }
  }

  get title() {
    return `pair, ${this.ending}`;
  }

  async tell() {
    const { world, chance, network, sides } = this;
    for (const side of sides) this.#start(side);
    const mischief = Array.from(
      { length: chance.below(4) },
      () => world.sleep(chance.scale(STORM_MS)).then(() => network.cut()),
    );
    for (const side of sides) if (side.disk) mischief.push(this.#harass(side));
    if (this.ending === "close" || this.ending === "abort") {
      for (const side of chance.pick([[sides[0]], [sides[1]], sides])) {
        mischief.push(this.#endEarly(side));
      }
    }
    await Promise.all([...mischief, world.sleep(STORM_MS)]);
    network.faulty = false;
    await this.#until(() => this.#isOver() || (this.stored && this.#allDone()));
    if (!this.#isOver()) chance.pick(sides).session.close().catch(() => {});
    await this.#until(() => this.#isOver() && sides.every((side) => side.tasks === 0));
    // One more start, to be offered whatever the stores still hold.
    for (const side of sides) if (side.disk) await this.#restart(side, true);
    await this.#until(() => sides.every((side) => side.tasks === 0));
    for (const side of sides) await side.stop();
  }

  check() {
    const reasons = this.sides.map((side) => side.loss?.reason).filter(Boolean);
    for (const side of this.sides) {
      assert.ok(
        !side.loss || ENDINGS[this.ending].includes(side.loss.reason),
        `the ${side.name} has: ${side.loss?.message}`,
      );
    }
    for (const traffic of this.traffic) {
      traffic.check(traffic.from.loss?.reason === "closed-by-peer");
      if (this.ending === "finish") {
        assert.ok(traffic.isDelivered, `${traffic.name} was not delivered`);
      }
    }
    this.calls.check(this.ending !== "finish" || this.stored || reasons.length > 0);
    assert.equal(this.network.openLinks, 0, "a link was left open");
    const left = [...this.sides[0].disk?.keys.keys() ?? []].filter((key) =>
      key !== "client/default"
    );
    assert.deepEqual(left, [], "the client's store keeps a session that is finished");
  }

  #isOver() {
    const [client, server] = this.sides;
    // A crash can come between the commit of a loss and `onLost`. With nothing to hand back, the next
    // start erases the session without a word.
    const erased = !server.session && server.disk?.keys.size === 0;
    return client.over && (server.over || !server.began || erased);
  }

  #allDone() {
    return this.sides.every((side) => side.session && side.calling === 0) &&
      this.traffic.every((traffic) => traffic.isDelivered);
  }

  async #until(condition) {
    while (!condition()) await this.world.sleep(700);
  }

  #start(side) {
    const process = side.process = new Process(this.world, this.network);
    Object.assign(side, { session: undefined, tasks: 0, calling: 0 });
    const options = {
      ...side.options,
      store: side.disk?.storeFor(process),
      methods: this.calls.methods(process),
      onError: (error) => isCutShort(error) || this.failure.reject(error),
      onLost: (error, session) => this.#task(side, () => this.#lost(side, error, session)),
    };
    if (side.name === "server") {
      const serving = serveOn(process.runtime, ADDRESS, {
        ...options,
        onSession: (session) => this.#use(side, session),
      });
      side.stop = async () => await (await serving).shutdown();
      this.#task(side, () => serving);
    } else {
      const connecting = connectOn(process.runtime, ADDRESS, { ...options, startOffline: true });
      side.stop = async () => await (await connecting)[Symbol.asyncDispose]().catch(() => {});
      this.#task(side, async () => this.#use(side, await connecting));
    }
  }

  #task(side, run) {
    const { process } = side;
    side.tasks++;
    Promise.resolve(run()).then(
      () => side.process === process && side.tasks--,
      this.failure.reject,
    );
  }

  #use(side, session) {
    const { process } = side;
    if (side.name === "client" && !side.began) this.id = session.id;
    side.began = true;
    // A client gets a new session after its first, and a server may open one that expired unseen.
    if (session.id !== this.id || (side.over && session.state !== "closed")) {
      side.over ||= side.name === "client";
      return this.#task(side, () => session.close());
    }
    side.session = session;
    side.cameEnded = session.state === "closed";
    const channelOf = ({ channel, lossy }) =>
      session.channel(channel, lossy ? { overflow: "drop-oldest" } : {});
    for (const traffic of this.traffic) {
      if (traffic.from === side) this.#task(side, () => traffic.write(channelOf(traffic), process));
      else this.#task(side, () => traffic.read(channelOf(traffic), process));
    }
    const calls = Array.from(
      { length: this.chance.scale(8) },
      () => this.calls.make(session, process),
    );
    side.calling++;
    // An open channel keeps the session from closing by itself before the calls have been made.
    const hold = session.channel("hold");
    this.#task(side, () =>
      Promise.all(calls).then(() => {
        if (side.process === process) side.calling--;
        if (!this.stored) hold.end();
      }));
    this.#task(side, () => this.#watchMemory(side, session, process));
    this.#task(side, async () => {
      if ((await session.closed)?.reason !== "suspended") side.over = true;
    });
  }

  async #watchMemory(side, session, process) {
    if (side.disk || this.traffic.some((traffic) => !traffic.patient)) return;
    const window = Math.max(...this.sides.map(({ options }) => options.windowBytes));
    const channels = this.traffic.reduce(
      (sum, traffic) => sum + 2 * (window + traffic.largest + 2_000),
      0,
    );
    while (session.state !== "closed") {
      const calls = this.calls.bytes;
      assert.ok(
        ["close", "leave"].includes(this.ending) || session.stats.bufferedBytes <= channels + calls,
        `the ${side.name} holds more than its windows`,
      );
      await process.sleep(300);
    }
  }

  async #lost(side, error, session) {
    const values = await Array.fromAsync(error.unacknowledged);
    assert.equal(values.length, error.unacknowledged.length);
    if (session.id === this.id && (!side.loss || values.length > 0)) {
      side.loss = error;
      side.over = true;
      for (const traffic of this.traffic.filter(({ from }) => from === side)) {
        if (side.disk) traffic.sent = session.channel(traffic.channel).sentCount;
        traffic.takeBack(
          values.filter(({ channel }) => channel === traffic.channel).map(({ value }) => value),
        );
      }
    }
    await error.discard();
  }

  async #endEarly(side) {
    await this.world.sleep(this.chance.scale(STORM_MS));
    // A client that leaves before its first link cannot tell a server that has seen its opening.
    if (side.session?.state === "connecting") {
      this.ending = this.ending === "close" ? "leave" : this.ending;
    }
    // On a session that came from the store already ended, `abort` asks to drop what is unread.
    if (this.ending === "abort") side.cameEnded || side.session?.abort();
    else side.session?.close().catch(() => {});
  }

  async #harass(side) {
    for (let left = this.chance.below(5); left > 0; left--) {
      await this.world.sleep(this.chance.scale(STORM_MS / 2));
      await this.#restart(side, this.chance.hit(0.3));
    }
  }

  async #restart(side, politely) {
    if (politely) await side.stop();
    side.process.crash();
    side.session = undefined;
    this.world.note("restart", side.name);
    await this.world.sleep(this.chance.scale(1_000));
    this.#start(side);
  }
}

/** Links in virtual time, which delay, split, cut and swallow bytes while `faulty` is set. */

import { SocketLink } from "../../transport/socket_link.ts";

const PEER = { transport: "tcp", address: "simulated:1" };
const KERNEL_BYTES = 200_000;
const LINE_WRITE_BYTES = 16_000;

/** One direction of a link. */
class Pipe {
  arrived = [];
  buffered = 0;
  arrivesAt = 0;
  freeAt = 0;
  ended = false;
  wake = () => {};
  drained = () => {};
}

class SimulatedSocket {
  closed = false;
  #wire;
  #inbound;
  #outbound;
  #process;

  constructor(wire, inbound, outbound, process) {
    this.#wire = wire;
    this.#inbound = inbound;
    this.#outbound = outbound;
    this.#process = process;
    process.onCrash(() => {
      // A machine that loses power says nothing, and a process that is killed hangs up.
      wire.silent ||= wire.world.chance.hit(0.3);
      this[Symbol.dispose]();
    });
  }

  async read(into) {
    const pipe = this.#inbound;
    while (pipe.arrived.length === 0 || this.closed) {
      if (!this.#isUsable()) await new Promise(() => {});
      if (pipe.ended) return null;
      await new Promise((resolve) => pipe.wake = resolve);
    }
    const length = Math.min(into.length, pipe.arrived[0].length);
    into.set(pipe.arrived[0].subarray(0, length));
    if (length === pipe.arrived[0].length) pipe.arrived.shift();
    else pipe.arrived[0] = pipe.arrived[0].subarray(length);
    pipe.buffered -= length;
    pipe.drained();
    return length;
  }

  async write(bytes) {
    const wire = this.#wire, pipe = this.#outbound, { chance } = wire.world;
    if (wire.network.line) return wire.sendOnLine(pipe, bytes.slice(0, LINE_WRITE_BYTES));
    // A slow write takes its bytes late, which shows up any that were reused in the meantime.
    if (chance.hit(0.1)) await this.#process.sleep(chance.scale(20));
    while (pipe.buffered >= KERNEL_BYTES || this.closed || wire.reset) {
      if (!this.#isUsable()) await new Promise(() => {});
      await new Promise((resolve) => pipe.drained = resolve);
    }
    const length = chance.hit(0.3) ? 1 + chance.below(bytes.length) : bytes.length;
    const chunk = bytes.slice(0, wire.carry(length));
    pipe.buffered += length;
    wire.deliver(pipe, () => chunk.length > 0 && pipe.arrived.push(chunk));
    if (chunk.length < length) wire.fail(pipe);
    else if (wire.network.cutsAfterAnswer && pipe === wire.pipes[1] && length === bytes.length) {
      wire.fail(pipe);
    }
    return length;
  }

  [Symbol.dispose]() {
    if (this.closed) return;
    this.closed = true;
    this.#wire.network.openLinks--;
    this.#wire.deliver(this.#outbound, () => this.#outbound.ended = true);
    this.#inbound.wake();
    this.#outbound.drained();
  }

  #isUsable() {
    if (!this.#process.alive) return false;
    if (this.closed) throw new Error("the link is closed");
    if (this.#wire.reset) throw new Error("connection reset");
    return true;
  }
}

/** The two pipes of a link, and its fate. */
class Wire {
  reset = false;
  silent = false;
  pipes = [new Pipe(), new Pipe()];
  #bytesLeft;
  #delayMs;

  constructor(network, ends) {
    const { chance } = this.world = network.world;
    this.network = network;
    this.ends = ends;
    this.#delayMs = chance.scale(60);
    this.#bytesLeft = chance.hit(network.faultRate) ? chance.scale(600_000) : Infinity;
  }

  /** How many of these bytes get through. */
  carry(length) {
    const carried = this.network.faulty ? Math.min(length, this.#bytesLeft) : length;
    this.#bytesLeft = Math.max(0, this.#bytesLeft - carried);
    return carried;
  }

  deliver(pipe, arrive) {
    const { world } = this;
    pipe.arrivesAt =
      Math.max(pipe.arrivesAt, world.now + this.#delayMs * (0.5 + world.chance.next()) + 0.01) +
      1e-6;
    if (this.silent || this.reset) return;
    world.after(pipe.arrivesAt - world.now, () => {
      arrive();
      pipe.wake();
    });
  }

  sendOnLine(pipe, chunk) {
    const { world, network: { line } } = this;
    pipe.freeAt = Math.max(pipe.freeAt, world.now) + chunk.length / line.bytesPerMs;
    pipe.arrivesAt = pipe.freeAt + line.delayMs;
    world.after(pipe.arrivesAt - world.now, () => {
      pipe.arrived.push(chunk);
      pipe.wake();
    });
    return chunk.length;
  }

  fail(pipe = this.pipes[0]) {
    if (this.world.chance.hit(0.7)) {
      this.deliver(pipe, () => {
        this.reset = true;
        for (const { wake, drained } of this.pipes) wake(), drained();
      });
    }
    this.silent = true;
  }
}

export class Network {
  faulty = true;
  faultRate;
  /** Whether links break right after the server's next write, which on a new one is its answer. */
  cutsAfterAnswer = false;
  /** If set, links have this `delayMs` and `bytesPerMs`, a deep queue, and no faults. */
  line;
  openLinks = 0;
  /** The hosts and processes that nothing reaches for now. */
  #isolated = new Set();
  #listeners = new Map();
  #wires = [];

  constructor(world, faultRate) {
    this.world = world;
    this.faultRate = faultRate;
  }

  /** Breaks the newest link now, even if it is idle. */
  cut() {
    this.#wires.at(-1)?.fail();
  }

  /** Breaks the links of a host or a dialling process. */
  cutAt(end) {
    for (const wire of this.#wires) if (wire.ends.includes(end) && !wire.silent) wire.fail();
  }

  /** Breaks the links of a host or a dialling process, and allows it no new ones for a time. */
  async isolate(end, ms) {
    this.#isolated.add(end);
    this.cutAt(end);
    await this.world.sleep(ms);
    this.rejoin(end);
  }

  rejoin(end) {
    this.#isolated.delete(end);
  }

  transportFor(process) {
    return {
      dial: async (url, _options, signal) => {
        const { chance } = this.world;
        await process.sleep(chance.scale(30));
        signal.throwIfAborted();
        const listener = this.#listeners.get(url.host);
        if (this.#isolated.has(url.host) || this.#isolated.has(process)) {
          this.world.note("dial with no route", url.host);
          throw new Error("no route to host");
        }
        if (!listener || (this.faulty && chance.hit(this.faultRate / 4))) {
          throw new Error("connection refused");
        }
        const wire = new Wire(this, [url.host, process]);
        this.#wires.push(wire);
        const [up, down] = wire.pipes;
        this.openLinks += 2;
        this.world.note("link", url.host);
        listener.acceptor.link(
          new SocketLink(new SimulatedSocket(wire, up, down, listener.process), { ...PEER }),
        );
        return new SocketLink(new SimulatedSocket(wire, down, up, process), { ...PEER });
      },
      listen: (url, _options, acceptor) => {
        const listener = { acceptor, process };
        const close = () =>
          Promise.resolve(
            this.#listeners.get(url.host) === listener && this.#listeners.delete(url.host),
          );
        if (process.alive) this.#listeners.set(url.host, listener);
        process.onCrash(close);
        return Promise.resolve({ url: url.href, close });
      },
    };
  }
}

/**
 * The story of `createClient`'s messages. Its sessions are lost again and again, and with a store it
 * crashes and has commits refused. Hooks and handlers throw, tokens go stale, and other users sign in.
 * All that it accepted must arrive in order and as its own user's, or be handed back.
 */
import assert from "node:assert/strict";
import { RefusedError, RejectedError, SessionClosedError, SessionLostError } from "../../mod.ts";
import { createClientOn } from "../../client/client.ts";
import { serveOn } from "../../server/serve.ts";
import { lossesBeingHandled } from "../../endpoint/loss.ts";
import { range } from "../support/pair.ts";
import { Disk, DiskFullError } from "./disk.ts";
import { Network } from "./network.ts";
import { StoreClosedError } from "./store_line.ts";
import { Process } from "./world.ts";

const STORM_MS = 6_000;
const HOST = "server:1";
const CHANNELS = ["", "other"];
const OPTIONS = { heartbeatMs: 500, windowBytes: 20_000 };

class PlantedError extends Error {}

export class ResendingStory {
  #clientProcesses = [];
  failure = Promise.withResolvers();
  #isStormy = true;
  #disk;
  #server;
  #client;
  #numbers = 0;
  #accepted = [];
  /** The numbers whose sends rejected, and those that either side's application was given back. */
  #failed = new Set();
  #returned = new Set();
  /** Whom the credentials stand for, and until when they are stale. */
  #account = { name: "ada", role: 0 };
  #staleUntil = 0;
  #hasTroubles;
  /** Each client's latest session, and the user that it was welcomed as. */
  #sessions = new Map();
  /** By channel, the numbers in the order of their first arrival, each with its session's user. */
  #arrived = new Map(CHANNELS.map((name) => [name, new Map()]));

  constructor(world) {
    const { chance } = this.world = world;
    this.network = new Network(world, chance.pick([0, 0.3, 0.8]));
    this.#disk = chance.hit(0.7) ? new Disk(world) : undefined;
    if (this.#disk) this.#disk.failRate = chance.pick([0, 0.02, 0.1]);
    this.#hasTroubles = chance.hit(0.6);
    this.title = `resending, ${this.#disk ? "with a" : "with no"} store`;
  }

  async tell() {
    const { world } = this, { chance } = world;
    world.note(this.title);
    world.after(STORM_MS, () => this.#isStormy = false);
    await this.#startServer();
    this.#startClient();
    while (this.#isStormy) {
      await world.sleep(chance.scale(2_000));
      const [name, fault] = chance.pick(Object.entries(this.#faults()));
      world.note(name);
      await fault();
    }
    this.network.faulty = false;
    if (this.#disk) this.#disk.failRate = 0;
    await this.#client.sending;
    await world.sleep(20_000);
    // A client that a change of user has stopped tells of that again.
    await this.#client.client.flush().catch(this.#hasTroubles ? this.#hear : this.failure.reject);
    await this.#client.client.close().catch(this.#hasTroubles ? this.#hear : this.failure.reject);
    // After a refused commit, a client leaves an ended session to its next start.
    if (this.#disk?.refusals.length > 0) {
      this.#startClient();
      await world.sleep(20_000);
      await this.#client.client.close();
    }
    await this.#server.server.shutdown();
  }

  check() {
    for (const [channel, number] of this.#accepted) {
      const isAccountedFor = this.#arrived.get(channel).has(number) || this.#returned.has(number);
      assert.ok(isAccountedFor, `message ${number} never arrived`);
    }
    for (const number of this.#failed) {
      const hasArrived = [...this.#arrived.values()].some((numbers) => numbers.has(number));
      assert.ok(!hasArrived, `message ${number} arrived, though its send rejected`);
    }
    for (const numbers of this.#arrived.values()) {
      // The last user's session may still be reading what was handed back, beside the next user's.
      const all = [...numbers.keys()];
      const byUser = Map.groupBy(all, (number) => numbers.get(number)).values();
      for (const order of [all.filter((number) => !this.#returned.has(number)), ...byUser]) {
        assert.deepEqual(
          order,
          order.toSorted((a, b) => a - b),
          "a message overtook an earlier one",
        );
      }
    }
    const kept = [...this.#disk?.keys.keys() ?? []].filter((key) => key !== "client/default");
    assert.deepEqual(kept, [], "a session was left in the store");
    assert.equal(this.network.openLinks, 0, "a link was left open");
  }

  #faults() {
    const { network, world } = this, { chance } = world;
    const { server } = this.#server, { client } = this.#client;
    const restart = (stop, start) => async () => {
      await stop();
      await world.sleep(chance.scale(1_000));
      await start.call(this);
    };
    return {
      "links cut": () => network.cutAt(HOST),
      "client offline": () => void network.isolate(process, chance.below(2_000)),
      "session aborted": () => chance.pick([...server.sessions])?.abort(),
      "session closed": () => void chance.pick([...server.sessions])?.close(),
      "server crash": restart(() => this.#server.process.crash(), this.#startServer),
      "server restart": restart(() => server.shutdown({ timeoutMs: 500 }), this.#startServer),
      ...this.#hasTroubles && {
        "token stale": () => {
          this.#staleUntil = world.now + chance.pick([300, 5_000]);
          network.cutAt(HOST);
        },
        "user promoted": () => void (this.#account.role++, network.cutAt(HOST)),
        "user changed": () => {
          this.#account = { name: chance.pick(["ada", "bob"]), role: 0 };
          if (chance.hit(0.5)) chance.pick([...server.sessions])?.abort();
        },
      },
      ...this.#disk && {
        "client crash": restart(() => this.#crashClients(), this.#startClient),
        "client suspend": restart(() => client.suspend(), this.#startClient),
      },
    };
  }

  async #startServer() {
    const process = new Process(this.world, this.network);
    const server = await serveOn(process.runtime, `tcp://${HOST}`, {
      ...OPTIONS,
      authenticate: (account) => this.world.now >= this.#staleUntil && account,
      userOf: ({ name }) => name,
      afterReceive: (message) => {
        if (message.isBad) throw new PlantedError();
        return message;
      },
      onSession: (session) => {
        // A lost session that has these unread stays in the client's store, and goes on committing.
        session.sendAll(range(this.world.chance.scale(8))).catch(this.#hear);
        for (const name of CHANNELS) this.#read(session, name, process).catch(this.#hear);
        if (this.#hasTroubles && this.world.chance.hit(0.1)) throw new PlantedError();
      },
      onError: (error) => {
        if (error instanceof RejectedError) this.#giveBack("message rejected", error.value);
        else if (!(error instanceof PlantedError)) this.failure.reject(error);
      },
      onLost() {},
    });
    this.#server = { server, process };
  }

  #giveBack(note, { number }) {
    this.world.note(note, number);
    this.#returned.add(number);
  }

  async #read(session, name, process) {
    const { world } = this;
    const arrived = this.#arrived.get(name);
    let last = -1;
    for await (const { number, user = session.user, isBad } of session.channel(name)) {
      assert.ok(!isBad, `the loop got ${number}, which was rejected`);
      assert.equal(session.user, user, `${number} arrived as another user's`);
      assert.ok(number > last, `one session gave ${number} after ${last}`);
      world.note(arrived.has(number) ? "message arrived again" : "message arrived", number);
      if (!arrived.has(number)) arrived.set(number, session.user);
      last = number;
      if (world.chance.hit(0.1)) await process.sleep(world.chance.scale(200));
    }
  }

  /** A client that was suspended shares a program with the next, and its `onLost` may still be running. */
  #crashClients() {
    for (const process of this.#clientProcesses.splice(0)) process.crash();
    lossesBeingHandled.clear();
  }

  #startClient() {
    const process = new Process(this.world, this.network);
    this.#clientProcesses.push(process);
    const foreign = new Set();
    let welcomed;
    const client = createClientOn(process.runtime, `tcp://${HOST}`, {
      ...OPTIONS,
      store: this.#disk?.storeFor(process),
      credentials: () => (welcomed = this.#account.name, this.#account),
      onRefused:
        () => (this.world.note("onRefused"), process.sleep(this.world.chance.scale(2_000))),
      onSession: (session) => void (this.#sessions.set(client, { session, user: welcomed })),
      onRejected: ({ value }) => assert.ok(value.isBad),
      // A stored loss that is another user's goes to `onLost` under the reason that it had.
      onError: (error, session) =>
        error instanceof RefusedError ? foreign.add(session) : this.#hear(error),
      onLost: async (error, session) => {
        if (error.reason !== "refused" && !foreign.has(session)) return;
        for await (const { value } of error.unacknowledged) {
          this.#giveBack("message handed back", value);
        }
        await error.discard();
      },
    });
    this.#readOn(client, process).catch(this.failure.reject);
    this.#client = { client, process, sending: this.#send(client, process) };
  }

  /** A loop throws when the client stops, and another starts it again. */
  async #readOn(client, process) {
    const { chance } = this.world;
    for (let hasEnded = false; !hasEnded; await process.sleep(500)) {
      try {
        for await (const _ of client.messages()) await process.sleep(chance.scale(200));
        hasEnded = true;
      } catch (error) {
        this.#hear(error);
      }
    }
  }

  async #send(client, process) {
    const { chance } = this.world;
    while (true) {
      await process.sleep(chance.below(300));
      if (!this.#isStormy || client !== this.#client.client) return;
      await Promise.all(Array.from({ length: 1 + chance.scale(12) }, () => {
        const [channel, number] = [chance.pick(CHANNELS), this.#numbers++];
        const latest = this.#sessions.get(client);
        const user = latest?.session.state === "closed" ? undefined : latest?.user;
        const isBad = this.#hasTroubles && chance.hit(0.05);
        const padding = new Uint8Array(chance.scale(5_000));
        const sent = client.send({ number, user, isBad, padding }, { channel });
        const onFailure = (error) => {
          this.#failed.add(number);
          // With no store and no refusal, a send has no cause to fail.
          (this.#disk || this.#hasTroubles ? this.#hear : this.failure.reject)(error);
        };
        return sent.then(() => this.#accepted.push([channel, number]), onFailure);
      }));
    }
  }

  #hear = (error) => {
    // After a refused commit a loss is offered again, and the first offer may still be reading it.
    if (this.#disk?.refusals.length > 0 && /no longer in the store/.test(error)) return;
    const expected = [SessionLostError, SessionClosedError, DiskFullError, StoreClosedError];
    if (!expected.some((kind) => error instanceof kind)) this.failure.reject(error);
  };
}

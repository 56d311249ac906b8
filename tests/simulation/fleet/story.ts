/**
 * The story of several clients and one or two servers. After the storm, every client must come to
 * have a session that has delivered everything. Then all of them leave, and nothing may be left.
 */
import assert from "node:assert/strict";
import { CallBook } from "../calls.ts";
import { Disk } from "../disk.ts";
import { Network } from "../network.ts";
import { Broadcasts, NEWS } from "./broadcasts.ts";
import { FleetClient } from "./client.ts";
import { Ledger } from "./ledger.ts";
import { harassClient, harassServer } from "./mischief.ts";
import { FleetServer } from "./server.ts";

const STORM_MS = 6_000;

/** Each gives the servers' stores. */
const LAYOUTS = {
  "one server": () => [undefined],
  "one stored server": (world) => [new Disk(world)],
  "two servers": () => [undefined, undefined],
  "two servers, a store each": (world) => [new Disk(world), new Disk(world)],
  "two servers, one store": (world) =>
    Array(2).fill(new Disk(world, world.chance.pick([1_000, 4_000]))),
};

export class FleetStory {
  failure = Promise.withResolvers();
  isStormy = true;
  #layout;
  #callsMayBeLost;
  #stage = "in the storm";

  constructor(world) {
    const { chance } = this.world = world;
    this.network = new Network(world, chance.pick([0, 0, 0.3, 0.8]));
    this.calls = new CallBook(chance);
    this.#layout = chance.pick([...Object.keys(LAYOUTS), "two servers, one store"]);
    const impatient = chance.hit(0.2);
    this.resumeTimeoutMs = impatient ? 200 + chance.below(3_000) : 60_000;
    this.hasGroup = chance.hit(0.8);
    this.maxBacklogBytes = chance.hit(0.2) ? 10_000 : undefined;
    this.ledger = new Ledger();
    if (impatient) this.ledger.allowAll("short timeout");
    this.broadcasts = new Broadcasts(world, this.ledger);
    this.servers = LAYOUTS[this.#layout](world).map((disk, at) =>
      new FleetServer(this, `server-${"ab"[at]}`, disk)
    );
    /** Whether a client can reach a server that has no way to know its session. */
    this.hasStrangers = this.servers.length > 1 && !this.servers[0].disk?.shared;
    this.clients = Array.from({ length: 1 + chance.below(3) }, (_, at) => {
      const kind = chance.pick(["plain", "stored", "replacing"]);
      const urls = this.servers.map(({ url }) => url);
      return new FleetClient(this, `${kind}-${at}`, kind, chance.hit(0.5) ? urls : urls.reverse());
    });
    this.parties = [...this.servers, ...this.clients];
    this.disks = [...new Set(this.parties.flatMap(({ disk }) => disk ?? []))];
    for (const disk of this.disks) disk.failRate = chance.pick([0, 0, 0.01, 0.05]);
  }

  get title() {
    return `fleet, ${this.#layout}, ${this.#stage}`;
  }

  async tell() {
    this.world.note(`fleet of ${this.#layout}`);
    await this.#storm();
    this.#stage = "waiting for the servers to start";
    await this.#deliver();
    const restarts = this.parties.some(({ disk, starts }) => disk && starts > 1);
    this.#callsMayBeLost = !this.ledger.isUntroubled || restarts ||
      ["commit refused", "session moved", "client suspend"].some((kind) => this.world.counts[kind]);
    this.#stage = "waiting for the clients to leave";
    for (const client of this.clients) client.leave();
    await this.world.until(() => this.clients.every(({ isIdle }) => isIdle));
    this.#stage = "waiting for the servers to empty";
    await this.#empty();
    this.#stage = "at the end";
  }

  check() {
    this.ledger.check();
    this.broadcasts.check();
    this.calls.check(this.#callsMayBeLost);
    assert.equal(this.network.openLinks, 0, "a link was left open");
    for (const { key, error } of this.disks.flatMap(({ refusals }) => refusals)) {
      assert.ok(error.heard || !error.isNews, `nobody was told that a commit to ${key} failed`);
    }
  }

  async #storm() {
    const { world } = this;
    for (const party of this.parties) party.start();
    world.after(STORM_MS, () => this.isStormy = false);
    await Promise.all([
      world.sleep(STORM_MS),
      ...this.servers.map((server) => harassServer(server, this)),
      ...this.clients.map((client) => harassClient(client, this)),
    ]);
    world.note("calm");
    this.network.faulty = false;
    for (const disk of this.disks) disk.failRate = 0;
  }

  async #deliver() {
    const { world, servers, clients } = this;
    const isDelivered = () => {
      const lack = clients.map((client) => this.#lackOf(client)).find(Boolean);
      if (lack) this.#stage = `waiting for ${lack}`;
      return !lack;
    };
    await world.until(() => servers.every(({ server }) => server) && isDelivered());
    this.#stage = "waiting for the last broadcasts to resolve";
    if (this.hasGroup) await Promise.all(servers.map((server) => server.broadcast()));
    await world.until(isDelivered);
  }

  /** What this client still waits for, if anything. */
  #lackOf({ name, end, calling }) {
    if (!end?.peer) return `a first message at ${name}`;
    for (const side of [end, end.peer]) {
      if (side.liveRun?.session.state !== "connected") return `a link at ${side.name}`;
      if (!side.outbox.isDelivered) return `the messages from ${side.name}`;
    }
    if (!this.broadcasts.areDeliveredTo(end.peer)) return `the broadcasts to ${end.name}`;
    if (calling > 0) return `the calls of ${name}`;
  }

  /** Sessions whose clients are gone have to expire, and a store's leftovers need a start. */
  async #empty() {
    const { world, servers } = this;
    const isEmpty = ({ server, isIdle }) => isIdle && server.sessions.size === 0;
    await world.until(() => servers.every(isEmpty), 2_000);
    for (const server of servers.filter(({ disk }) => disk?.keys.size > 0)) {
      await server.shutDown("graceful");
      await server.start();
    }
    this.#stage = "waiting for the stores to empty";
    await world.until(
      () => servers.every((server) => isEmpty(server) && !server.disk?.keys.size),
      2_000,
    );
    for (const server of servers) {
      const members = await server.server.group(NEWS).members();
      assert.deepEqual(members, [], "the group keeps a member whose session has ended");
      await server.shutDown("graceful");
    }
  }
}

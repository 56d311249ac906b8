/**
 * The story of feeds and mailboxes. Servers append and send through the storm, while devices follow,
 * take their mail and lose their sessions. Then everything that was accepted must be accounted for.
 */
import assert from "node:assert/strict";
import { Disk } from "../disk.ts";
import { Network } from "../network.ts";
import { Device } from "./device.ts";
import { LogsLedger } from "./ledger.ts";
import { LogsServer } from "./server.ts";

const STORM_MS = 6_000;

const LAYOUTS = {
  "one server": () => [undefined],
  "one stored server": (world) => [new Disk(world)],
  "two servers, one store": (world) => Array(2).fill(new Disk(world, 1_000)),
};

export class LogsStory {
  failure = Promise.withResolvers();
  isStormy = true;
  users = ["ada", "bob"];
  #layout;
  #stage = "in the storm";

  constructor(world) {
    const { chance } = this.world = world;
    this.network = new Network(world, chance.pick([0, 0.3, 0.8]));
    this.ledger = new LogsLedger(world);
    this.#layout = chance.pick([...Object.keys(LAYOUTS), "two servers, one store"]);
    this.servers = LAYOUTS[this.#layout](world).map((disk, at) => new LogsServer(this, at, disk));
    this.devices = [...this.users, chance.pick(this.users)].map((user) => new Device(this, user));
  }

  get title() {
    return `logs, ${this.#layout}, ${this.#stage}`;
  }

  async tell() {
    const { world, servers, devices, ledger } = this;
    world.note(`logs of ${this.#layout}`);
    world.after(STORM_MS, () => this.isStormy = false);
    await Promise.all(servers.map((server) => server.start()));
    for (const device of devices) device.start();
    await Promise.all([...servers, ...devices].map((party) => this.#harass(party)));
    this.network.faulty = false;
    this.#stage = "waiting for the feeds to be read";
    ledger.truth = await servers[0].finishFeeds();
    await Promise.all(devices.map((device) => device.followed));
    this.#stage = "waiting for the mail to be taken or reported";
    await world.until(() => ledger.isMailDone);
    this.#stage = "waiting for the store to empty";
    await Promise.all(devices.map((device) => device.leave()));
    await world.until(() => servers.every((server) => server.isEmpty), 5_000);
    await Promise.all(servers.map(({ server }) => server.shutdown()));
    this.#stage = "at the end";
  }

  check() {
    this.ledger.checkFeeds();
    assert.equal(this.network.openLinks, 0, "a link was left open");
  }

  /** Runs the application's code, whose failure is the story's. */
  task(work) {
    return work().catch(this.failure.reject);
  }

  async #harass(party) {
    const { world } = this, { chance } = world;
    while (true) {
      await world.sleep(chance.hit(0.3) ? chance.scale(1_000) : chance.below(3_000));
      if (!this.isStormy) return;
      const [name, fault] = chance.pick(Object.entries(party.faults()));
      world.note(name);
      await fault();
    }
  }
}

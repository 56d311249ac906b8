/** A client that follows both feeds and takes its user's mail, through one session after another. */
import { createClientOn } from "../../../client/client.ts";
import { Process } from "../world.ts";
import { FEEDS } from "./server.ts";

export class Device {
  #session;

  constructor(story, user) {
    Object.assign(this, { story, user, process: new Process(story.world, story.network) });
  }

  start() {
    const { story } = this;
    const urls = story.servers.map(({ url }) => url);
    this.client = createClientOn(
      this.process.runtime,
      story.world.chance.hit(0.5) ? urls : urls.reverse(),
      {
        credentials: this.user,
        heartbeatMs: 500,
        onSession: (session) => void story.task(() => this.#takeMail(session)),
        onError: story.failure.reject,
      },
    );
    this.followed = Promise.all(
      Object.keys(FEEDS).map((name) => story.task(() => this.#follow(name))),
    );
  }

  faults() {
    const { network, world: { chance } } = this.story;
    return {
      "client's link cut": () => network.cutAt(this.process),
      "client offline": () => network.isolate(this.process, chance.below(3_000)),
      "session ended by its client": () => this.#session?.abort(),
    };
  }

  leave() {
    return this.client.close();
  }

  async #follow(name) {
    const { ledger, world } = this.story;
    const reading = ledger.newReading(name);
    try {
      for await (const item of this.client.follow("read", name)) {
        reading.push(item);
        await this.#dawdle();
      }
    } catch (error) {
      if (name !== "short" || error.code !== "feed-gap") throw error;
      world.note("follower fell off the end");
    }
  }

  async #takeMail(session) {
    const took = this.story.ledger.newTaker(this.user);
    const messages = session.messages();
    const next = () => messages.next().catch(() => ({ done: true }));
    this.#session = session;
    for (let step; !(step = await next()).done; await this.#dawdle()) took(step.value.letter);
  }

  #dawdle() {
    const { chance } = this.story.world;
    return chance.hit(0.1) && this.process.sleep(chance.scale(300));
  }
}

/** A server that appends to two feeds, of which one is short, and sends mail. */
import { SessionClosedError } from "../../../mod.ts";
import { serveOn } from "../../../server/serve.ts";
import { StoreClosedError } from "../store_line.ts";
import { Process } from "../world.ts";

export const FEEDS = { whole: { ttlMs: 200_000 }, short: { ttlMs: 200_000, maxMessages: 30 } };

export class LogsServer {
  #runs = 0;

  constructor(story, index, disk) {
    Object.assign(this, { story, disk, host: `server-${index}:1` });
    this.url = `tcp://${this.host}`;
  }

  /** With every session gone and everything expired, only the count of letters is left in the store. */
  get isEmpty() {
    const { server, disk } = this;
    const keys = [
      ...Object.keys(FEEDS).map((name) => `feed/${name}`),
      ...this.story.users.map((user) => `mailbox/${user}`),
    ];
    return server.sessions.size === 0 && !keys.some((key) => disk?.tables.records(key).size > 0);
  }

  async start() {
    const { story, story: { world, network, ledger } } = this;
    const process = this.process = new Process(world, network);
    const server = this.server = await serveOn(process.runtime, this.url, {
      store: this.disk?.storeFor(process),
      heartbeatMs: 500,
      resumeTimeoutMs: 20_000,
      authenticate: (user) => user,
      userOf: (user) => user,
      methods: {
        read: (name, { session, after, signal }) =>
          session.server.feed(name).read({ after, signal }),
      },
      onUndelivered: ({ value }) => ledger.reported(value),
      onLost: (error) => error.unacknowledged.length > 0 && story.failure.reject(error),
      onError: (error) => error instanceof StoreClosedError || story.failure.reject(error),
    });
    const writer = `${this.host}/${++this.#runs}`;
    this.writing = story.task(() => this.#write(server, process, writer));
  }

  faults() {
    const { story: { world, network }, disk } = this, { chance } = world;
    const restart = (stop) => async () => {
      await stop();
      await world.sleep(chance.scale(2_000));
      await this.start();
    };
    return {
      "server's links cut": () => network.cutAt(this.host),
      "session ended by its server": () => chance.pick([...this.server.sessions])?.abort(),
      ...disk && {
        "server crash": restart(() => this.process.crash()),
        "deploy": restart(() => this.server.shutdown({ timeoutMs: chance.pick([10_000, 20]) })),
      },
      ...disk?.shared && {
        "server cut off from the store": () => disk.cutOff(this.process, chance.below(3_000)),
      },
    };
  }

  /** Ends the feeds, and resolves to what the whole one holds. */
  async finishFeeds() {
    await Promise.all(this.story.servers.map(({ writing }) => writing));
    for (const [name, options] of Object.entries(FEEDS)) {
      await this.server.feed(name, options).end();
    }
    return await Array.fromAsync(this.server.feed("whole").read());
  }

  async #write(server, process, writer) {
    const { story, story: { ledger, world: { chance } } } = this;
    const cutShort = (error) => {
      if (!(error instanceof SessionClosedError || error instanceof StoreClosedError)) throw error;
    };
    for (let number = 0; story.isStormy && server.state === "serving";) {
      const burst = Array.from({ length: 1 + chance.scale(16) }, () => {
        const value = { writer, number: number++, padding: new Uint8Array(chance.scale(3_000)) };
        if (chance.hit(0.6)) {
          const name = chance.pick(Object.keys(FEEDS));
          return server.feed(name, FEEDS[name]).append(value)
            .then((cursor) => ledger.appended(name, cursor, value), cutShort);
        }
        const user = chance.pick(story.users), isBrief = chance.hit(0.2);
        const letter = ledger.newLetter(user, writer, isBrief);
        return server.user(user).send({ ...value, letter }, { ttlMs: isBrief ? 300 : 150_000 })
          .then(() => ledger.posted(letter), cutShort);
      });
      await Promise.all(burst);
      await process.sleep(chance.below(400));
    }
  }
}

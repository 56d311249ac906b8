/** A server behind cutting proxies, with residents that stay throughout and visitors that churn. */
import assert from "node:assert/strict";
import { connect, createClient, serve } from "../../mod.ts";
import { sqliteStore } from "../../store/sqlite.ts";
import { KiB, range, until } from "../support/pair.ts";
import { startProxy } from "../support/proxy.ts";
import * as traffic from "./traffic.ts";

const RESIDENTS = 2;
const VISITORS = 2;
const LOADS = [
  traffic.messages,
  traffic.channel,
  traffic.lossyChannel,
  traffic.calls,
  traffic.streams,
  traffic.batches,
  traffic.feed,
];

/** With a `folder`, sessions are kept in SQLite files there, unless the server is given a `store`. */
export async function startWorld(random, totals, folder, store) {
  const errors = [];
  const optionsOf = (side) => ({
    store: folder && sqliteStore(`${folder}/${side}.db`, { survivePowerLoss: false }),
    methods: traffic.METHODS,
    windowBytes: 64 * KiB,
    // A cut can leave a server waiting this long to hear that its farewell arrived.
    resumeTimeoutMs: 20_000,
    onError: (error) => errors.push(error),
    onLost: (error) => error.reason === "aborted" && error.discard(),
  });
  const server = await serve(["tcp://127.0.0.1:0", "ws://127.0.0.1:0/"], {
    ...optionsOf("server"),
    ...store && { store },
    onSession() {},
    authenticate: (name) => name,
    userOf: (name) => name,
    maxSessionsPerUser: 1,
    rateLimit: { messagesPerSecond: 2_000 },
    onEvent: () => totals.events++,
  });
  const cutAfterBytes = [70 * KiB, 700 * KiB];
  const proxies = server.urls.map((url) => startProxy(url, { cutAfterBytes }));
  const clientOptions = optionsOf("client");

  async function join(name, index) {
    const { url } = proxies[index % proxies.length];
    const client = await connect(url, {
      ...clientOptions,
      name: name + index,
      credentials: `${name} ${random()}`,
    });
    totals.sessions++;
    return { client, peer: [...server.sessions].find(({ id }) => id === client.id) };
  }

  async function leave({ client, peer }) {
    const [first, second] = random() < 0.5 ? [client, peer] : [peer, client];
    if (random() < 0.8) {
      // Reading to the end finishes the last stored message, so that the store can let go.
      const rest = Array.fromAsync(second).then((rest) => second.close().then(() => rest));
      await Promise.all([Array.fromAsync(first), first.end()]);
      assert.deepEqual(await rest, []);
      assert.deepEqual(await Promise.all([client.closed, peer.closed]), [undefined, undefined]);
      return;
    }
    const rests = [client, peer].map((session) => Array.fromAsync(session).catch(() => []));
    // Only a server's farewell is sure to be heard in spite of cuts.
    peer.abort("the visit is over");
    for (const error of await Promise.all([client.closed, peer.closed])) {
      assert.equal(error.reason, "aborted");
    }
    assert.deepEqual(await Promise.all(rests), [[], []]);
  }

  const residents = await Promise.all(range(RESIDENTS).map((index) => join("resident", index)));
  const everyone = server.group("everyone");
  for (const { peer } of residents) await everyone.add(peer);

  return {
    async round() {
      const visitors = await Promise.all(range(VISITORS).map((index) => join("visitor", index)));
      const room = server.group(`room ${random()}`);
      for (const { peer } of visitors) await Promise.all([everyone.add(peer), room.add(peer)]);
      const all = [...residents, ...visitors];
      await Promise.all(
        all.flatMap((pair) =>
          LOADS.filter(() => random() < 0.5).map((load) => load(pair, random, totals))
        ),
      );
      await traffic.broadcasts(everyone, all, random, totals);
      await traffic.broadcasts(room, visitors, random, totals);
      await Promise.all(visitors.map(leave));
      const start = (options) => createClient(server.url, { ...clientOptions, ...options });
      await traffic.mail(server, start, random, totals);
      await until(() => server.sessions.size === RESIDENTS);
      assert.deepEqual(errors, []);
    },

    async [Symbol.asyncDispose]() {
      await Promise.all(residents.map(({ client }) => client.close()));
      await server.shutdown();
      for (const proxy of proxies) {
        await proxy[Symbol.asyncDispose]();
        totals.cuts += proxy.cuts;
      }
      assert.deepEqual(errors, []);
    },
  };
}

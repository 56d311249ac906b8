/** A server's address and a folder of stores, both of which outlast any one server or client. */
import { sqliteStore } from "../../store/sqlite.ts";
import { ANY_PORT } from "./pair.ts";
import { startProxy } from "./proxy.ts";
import { libraryOn } from "./steady_clock.ts";
import { tempFolder } from "./transports.ts";

/** New links go to the server that started last. `errors` collects what goes to `onError`. */
export function site(clock) {
  const { connect, serve } = libraryOn(clock);
  const folder = tempFolder();
  const proxy = startProxy(ANY_PORT);
  const errors = [];
  const clients = [];
  const servers = [];
  const onError = (error) => errors.push(error);
  const file = (name) => `${folder.path}/${name}.db`;
  return {
    proxy,
    errors,
    file,
    store: (name) => sqliteStore(file(name), { survivePowerLoss: false }),
    route(url) {
      proxy.retarget(url);
      proxy.restore();
    },
    /**
     * `next()` on the server resolves to each session that `onSession` gets, in turn.
     * With `isHidden`, new links do not go to it until `route`.
     */
    async serve({ isHidden, ...options } = {}) {
      const { readable, writable } = new TransformStream();
      const [writer, reader] = [writable.getWriter(), readable.getReader()];
      const onSession = (session) => (writer.write(session), options.onSession?.(session));
      const server = await serve(ANY_PORT, { onError, ...options, onSession });
      servers.push(server);
      if (!isHidden) this.route(server.url);
      return Object.assign(server, { next: async () => (await reader.read()).value });
    },
    async connect(options, url = proxy.url) {
      const client = await connect(url, { onError, ...options });
      clients.push([client, options?.store]);
      return client;
    },
    async [Symbol.asyncDispose]() {
      await proxy[Symbol.asyncDispose]();
      await Promise.all(clients.map(([client, stored]) => {
        if (stored) return client.suspend();
        client.abort();
        return client.close().catch(() => {});
      }));
      await Promise.all(servers.map((server) => server.shutdown({ timeoutMs: 0 })));
      folder[Symbol.dispose]();
    },
  };
}

export async function sendAll(stream, values) {
  await Promise.all(values.map((value) => stream.send(value)));
}

/** The same store, whose commits each wait for `before`, and fail if that does. */
export function beforeCommits(store, before) {
  return {
    async open() {
      const opened = await store.open();
      const claim = opened.claim.bind(opened);
      opened.claim = async (key, options) => {
        const made = await claim(key, options);
        const commit = made?.commit.bind(made);
        if (made) made.commit = async (change) => (await before(key, change), commit(change));
        return made;
      };
      return opened;
    },
  };
}

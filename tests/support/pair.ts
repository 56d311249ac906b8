/** The set-up that tests over real sockets share. */
import assert from "node:assert/strict";
import { inspect } from "node:util";
import { startProxy } from "./proxy.ts";
import { libraryOn } from "./steady_clock.ts";

export const ANY_PORT = "tcp://127.0.0.1:0";
export const KiB = 1024;
export const MiB = 1024 * KiB;
/** A wait this long is a hang, even on a machine that is many times slower than usual. */
export const PATIENCE_MS = 60_000;

/** `Deno.test`, except that a hang fails the test. */
export function test(name, body, limitMs = 2 * PATIENCE_MS) {
  Deno.test(name, async () => {
    const { promise, reject } = Promise.withResolvers();
    const timer = setTimeout(() => reject(new Error(`hung for ${limitMs} ms`)), limitMs);
    await Promise.race([body(), promise]).finally(() => clearTimeout(timer));
  });
}

/**
 * A server behind a cutting proxy. `join()` adds a client, and gives both ends of its session.
 * `errors` collects what goes to `onError`. Disposal aborts whatever is left. Pass a `SteadyClock`
 * if the test has to beat a short timeout, or to move time on.
 */
export async function stage(serverOptions = {}, proxyOptions = {}, clock) {
  const { connect, serve } = libraryOn(clock);
  const errors = [];
  const clients = [];
  const accepted = new Map();
  const onError = (error) => errors.push(error);
  const onSession = (session) => {
    accepted.set(session.id, session);
    return serverOptions.onSession?.(session);
  };
  const servers = [
    await serve(ANY_PORT, { onError, onCallError() {}, ...serverOptions, onSession }),
  ];
  const proxy = startProxy(servers[0].url, proxyOptions);
  return {
    server: servers[0],
    proxy,
    clock,
    errors,
    accepted,
    async join(options) {
      const client = await connect(proxy.url, { onError, ...options });
      clients.push(client);
      return { client, peer: accepted.get(client.id) };
    },
    /** Sends new links to a server that knows nothing of the old one's sessions. */
    async replaceServer() {
      servers.push(await serve(ANY_PORT, { onError, ...serverOptions, onSession }));
      proxy.retarget(servers.at(-1).url);
      return servers.at(-1);
    },
    async [Symbol.asyncDispose]() {
      for (const client of clients) client.abort();
      await proxy[Symbol.asyncDispose]();
      await Promise.all(clients.map((client) => client.close().catch(() => {})));
      await Promise.all(servers.map((server) => server.shutdown({ timeoutMs: 0 })));
    },
  };
}

/** A `stage` with one session: `client` is its client's end, and `peer` its server's. */
export async function pair({ both, server, client, proxy, clock } = {}) {
  const staged = await stage({ ...both, ...server }, proxy, clock);
  return Object.assign(staged, await staged.join({ ...both, ...client }));
}

export async function echo(session) {
  for await (const message of session) await session.send(message);
  await session.close();
}

/** Cuts the link, and keeps it down until `proxy.restore()`. */
export async function goOffline({ proxy, client }) {
  proxy.refuse();
  proxy.cut();
  await reaches(client, "reconnecting");
}

export async function reaches(session, state) {
  while (session.state !== state) {
    await new Promise((done) => session.addEventListener("statechange", done, { once: true }));
  }
}

/** For pacing load and faults. To show that something has not happened, see `barriers.ts`. */
export function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** For conditions that no event announces. */
export async function until(condition) {
  for (const deadline = Date.now() + PATIENCE_MS; !condition(); await sleep(1)) {
    assert.ok(Date.now() < deadline, `never true: ${condition}`);
  }
}

/** The same, for a condition that has to be asked. */
export async function eventually(ask) {
  for (const deadline = Date.now() + PATIENCE_MS; !await ask(); await sleep(5)) {
    assert.ok(Date.now() < deadline, `never true: ${ask}`);
  }
}

export async function take(iterable, count) {
  const items = [];
  for await (const item of iterable) if (items.push(item) === count) break;
  return items;
}

export function range(count) {
  return Array.from({ length: count }, (_, index) => index);
}

/** Resolves to the error, and fails if there is none. */
export function rejection(promise) {
  return promise.then((value) => assert.fail(`resolved to ${inspect(value)}`), (e) => e);
}

export async function handedBack(error) {
  const values = (await Array.fromAsync(error.unacknowledged)).map(({ value }) => value);
  assert.equal(error.unacknowledged.length, values.length);
  return values;
}

export function aborted(signal) {
  return new Promise((resolve) => signal.aborted ? resolve() : signal.onabort = resolve);
}

/** Bytes in which a moved or repeated part shows. */
export function pattern(length) {
  const words = Uint32Array.from({ length: Math.ceil(length / 4) }, (_, at) => at * 2654435761);
  return new Uint8Array(words.buffer, 0, length);
}

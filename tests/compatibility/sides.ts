/** Runs one side of a conversation on the library as it is now. */
import { connect, serve } from "../../mod.ts";
import { ANY_PORT } from "../support/pair.ts";

export async function startServer({ server: talk, serverOptions }) {
  const { promise: done, resolve, reject } = Promise.withResolvers();
  const server = await serve(ANY_PORT, {
    ...serverOptions,
    onSession: (session) => talk(session).then(resolve, reject),
  });
  return {
    done,
    dial: () => Deno.connect({ hostname: "127.0.0.1", port: Number(new URL(server.url).port) }),
    [Symbol.asyncDispose]: () => server.shutdown({ timeoutMs: 0 }),
  };
}

export function startClient({ client: talk, clientOptions }) {
  const listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  const stop = new AbortController();
  const url = `tcp://127.0.0.1:${listener.addr.port}`;
  return {
    done: connect(url, { ...clientOptions, signal: stop.signal }).then(talk),
    accept: () => listener.accept(),
    [Symbol.dispose]() {
      stop.abort();
      listener.close();
    },
  };
}

/** Runs one side of a conversation on the library as it is now. */
import { connect, serve } from "../../mod.ts";
import { ANY_PORT } from "../support/pair.ts";
import { dial } from "../support/wire.ts";

export async function startServer({ server: talk, serverOptions, firstServer }) {
  const { promise: done, resolve, reject } = Promise.withResolvers();
  const server = await serve(ANY_PORT, {
    ...serverOptions,
    onSession: (session) =>
      Promise.all([talk(session).then(resolve, reject), serverOptions?.onSession?.(session)]),
  });
  const first = await firstServer?.();
  let links = 0;
  return {
    done,
    dial: () => dial(links++ === 0 && first || server),
    async [Symbol.asyncDispose]() {
      await first?.[Symbol.asyncDispose]();
      await server.shutdown({ timeoutMs: 0 });
    },
  };
}

export function startClient({ client: talk, clientOptions, surroundings, open = connect }) {
  const listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  const stop = new AbortController();
  const url = `tcp://127.0.0.1:${listener.addr.port}`;
  const around = surroundings?.();
  return {
    done: Promise.try(open, url, { ...clientOptions, signal: stop.signal })
      .then((session) => talk(session, around)),
    accept: () => listener.accept(),
    [Symbol.dispose]() {
      stop.abort();
      listener.close();
      around?.[Symbol.dispose]();
    },
  };
}

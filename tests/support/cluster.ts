import { createClient, SessionLostError } from "../../mod.ts";
import { valkeyStore } from "../../store/valkey.ts";
import { test } from "./pair.ts";
import { site } from "./site.ts";
import { startValkey, valkeyMissing } from "./valkey.ts";

/** Runs `body` with a way to start servers that share one Valkey. */
export function clusterTest(name, body) {
  if (valkeyMissing) return Deno.test.ignore(name, () => {});
  test(name, async () => {
    await using valkey = await startValkey();
    await using at = site();
    const start = async (options) => at.serve({ store: await valkeyStore(valkey.url), ...options });
    await body({ at, valkey, start });
  });
}

/**
 * Runs `body` with no store, on SQLite and on Valkey, or on those of `kinds`. Each `start` gives a
 * server on the test's one store.
 */
export function storesTest(name, body, kinds = ["memory", "sqlite", "valkey"]) {
  for (const kind of kinds) {
    if (kind === "valkey") clusterTest(`${name} (valkey)`, (given) => body({ ...given, kind }));
    else {
      test(`${name} (${kind})`, async () => {
        await using at = site();
        const start = (options) =>
          at.serve({ store: kind === "sqlite" ? at.store("server") : undefined, ...options });
        await body({ at, start, kind });
      });
    }
  }
}

export const STORED = ["sqlite", "valkey"];
/** Server options under which a client's `credentials` are its user's name, if it has any. */
export const BY_NAME = { authenticate: (name) => name ?? true, userOf: (name) => name };

/** Runs `body` with each store on the server, and on the client none or the same kind, or else SQLite. */
export function clientsTest(name, body, kinds) {
  for (const hasStore of [false, true]) {
    storesTest(`${name}, ${hasStore ? "with a" : "with no"} store on the client`, async (given) => {
      const { at, valkey } = given;
      const store = !hasStore
        ? undefined
        : valkey
        ? await valkeyStore(valkey.url)
        : at.store("client");
      const open = (options) => {
        return createClient(at.proxy.url, {
          store,
          onError: (error) => at.errors.push(error),
          ...options,
        });
      };
      return body({ ...given, open, hasStore });
    }, kinds);
  }
}

/** An `onSession` that adds what it reads to `got`, with the session's user if it has one. */
export function recording(got) {
  return async (session) => {
    try {
      for await (const value of session) {
        got.push(session.user ? `${session.user}:${value}` : value);
      }
    } catch (error) {
      if (!(error instanceof SessionLostError)) throw error;
    }
  };
}

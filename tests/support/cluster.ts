import { createClient, SessionLostError } from "../../mod.ts";
import { valkeyStore } from "../../store/valkey.ts";
import { test } from "./pair.ts";
import { postgresStore } from "../../store/postgres.ts";
import { postgresMissing, startPostgres } from "./postgres.ts";
import { site } from "./site.ts";
import { startValkey, valkeyMissing } from "./valkey.ts";

const SHARED = {
  valkey: { isMissing: valkeyMissing, start: startValkey, storeAt: valkeyStore },
  postgres: { isMissing: postgresMissing, start: startPostgres, storeAt: postgresStore },
};

/** Runs `body` with a way to start servers that share one `database`, which is also under its kind. */
export function clusterTest(name, body, kind = "valkey") {
  const { isMissing, start: startDatabase, storeAt } = SHARED[kind];
  if (isMissing) return Deno.test.ignore(name, () => {});
  test(name, async () => {
    await using database = await startDatabase();
    await using at = site();
    const newStore = (options, url = database.url) => storeAt(url, options);
    const start = async (options) => at.serve({ store: await newStore(), ...options });
    await body({ at, [kind]: database, database, newStore, start, kind });
  });
}

export const postgresTest = (name, body) => clusterTest(name, body, "postgres");
export const SHARED_KINDS = Object.keys(SHARED);
export const sharedTest = (name, body) => storesTest(name, body, SHARED_KINDS);

/**
 * Runs `body` with no store and on each of a server's stores, or on those of `kinds`. Each `start`
 * gives a server on the test's one store.
 */
export function storesTest(name, body, kinds = ["memory", ...STORED]) {
  for (const kind of kinds) {
    if (kind in SHARED) clusterTest(`${name} (${kind})`, body, kind);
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

export const STORED = ["sqlite", "valkey", "postgres"];
/** Server options under which a client's `credentials` are its user's name, if it has any. */
export const BY_NAME = { authenticate: (name) => name ?? true, userOf: (name) => name };

/** Runs `body` with each store on the server, and on the client none or the same kind, or else SQLite. */
export function clientsTest(name, body, kinds) {
  for (const hasStore of [false, true]) {
    storesTest(`${name}, ${hasStore ? "with a" : "with no"} store on the client`, async (given) => {
      const { at, newStore = () => at.store("client") } = given;
      const store = hasStore ? await newStore() : undefined;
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

import type { Client, QueuedCall, QueuedCallOf } from "../../endpoint/api/client_types.ts";
import type { Protocol } from "../../endpoint/api/protocol_types.ts";
import { SessionLostError } from "../../errors.ts";
import { useCallback, useEffect, useMemo, useState, useSyncExternalStore } from "./react.ts";
import { keyOf } from "./values.ts";

const NO_CALLS: readonly QueuedCall[] = [];

/**
 * Owns the client that `create` makes, and makes another when `dependencies` change in value. At an
 * unmount it suspends a client that has a store, and closes any other.
 */
export function useClient<P extends Protocol>(
  create: () => Client<P> | undefined,
  dependencies: readonly unknown[],
): Client<P> | undefined {
  if (typeof create !== "function" || !Array.isArray(dependencies)) {
    throw new TypeError(
      "useClient takes a function and a list: useClient(() => createClient(…), [user])",
    );
  }
  const key = keyOf(dependencies);
  const [made, setMade] = useState<{ key: string; client: Client<P> | undefined }>();
  useEffect(() => {
    const client = create();
    setMade({ key, client });
    return () => {
      setMade(undefined);
      client?.[Symbol.asyncDispose]().then(undefined, (error) => {
        // `onLost` has had a loss already.
        if (!(error instanceof SessionLostError)) console.error(error);
      });
    };
  }, [key]);
  // Not even one render may show the last user's client to the next.
  return made?.key === key ? made.client : undefined;
}

/** The client's `state`, which is `"connecting"` while there is no client. */
export function useClientState<P extends Protocol>(client: Client<P> | undefined): Client["state"] {
  return useEvent(client, "statechange", () => client?.state, "connecting");
}

/** The queued calls that are waiting or have failed, oldest first: all of them, or those of one method. */
export function useOutbox<
  P extends Protocol,
  Name extends QueuedCallOf<P>["method"] = QueuedCallOf<P>["method"],
>(
  client: Client<P> | undefined,
  method?: Name,
): readonly QueuedCallOf<P, Name>[] {
  const calls = useEvent(client, "outboxchange", () => client?.outbox as typeof NO_CALLS, NO_CALLS);
  return useMemo(
    () => method === undefined ? calls : calls.filter((call) => call.method === method),
    [calls, method],
  ) as readonly QueuedCallOf<P, Name>[];
}

function useEvent<Value>(
  target: EventTarget | undefined,
  type: string,
  read: () => Value | undefined,
  otherwise: Value,
): Value {
  const subscribe = useCallback((listener: () => void) => {
    target?.addEventListener(type, listener);
    return () => target?.removeEventListener(type, listener);
  }, [target, type]);
  return useSyncExternalStore(subscribe, () => read() ?? otherwise, () => otherwise);
}

import type { Client, InputArguments } from "../../endpoint/api/client_types.ts";
import { checkOptions } from "../../endpoint/api/option_names.ts";
import type {
  InputOf,
  ItemOf,
  MethodName,
  MethodsOf,
  OrNoInput,
  Protocol,
} from "../../endpoint/api/protocol_types.ts";
import { CallLostError, RemoteError, SessionLostError } from "../../errors.ts";
import { MAX_REDIAL_MS } from "../../limits.ts";
import { useClientState } from "./client.ts";
import { useEffect, useMemo, useState } from "./react.ts";
import { keyOf, useLatest } from "./values.ts";

/** What `useFollow` and `usePresence` give. */
export interface Followed<Data> {
  /** It is kept through an outage or an error. */
  readonly data: Data;
  /** It is `"loading"` until the first item, and `"offline"` after that while there is no link. */
  readonly status: "loading" | "live" | "offline" | "done" | "error";
  /** Why it has stopped, if its status is `"error"`. Otherwise a fault after which it is trying again. */
  readonly error: (Error & { code?: string | number }) | undefined;
}

/** How `useFollow` makes its data. */
export interface Reducer<Data, Item> {
  /** Returns the data after one more item. It must not change the data that it is given. */
  reduce(data: Data, item: Item): Data;
  /** The data before the first item. */
  initial: Data;
}

/**
 * A method of the server's that streams.
 * @internal
 */
export type Streaming<P, Name extends keyof MethodsOf<P, "server">> = MethodsOf<P, "server">[Name];

const LATEST: Reducer<unknown, unknown> = { reduce: (_, item) => item, initial: undefined };

/** Follows a method for as long as the component is mounted. Its data is the latest item. */
export function useFollow<
  P extends Protocol,
  Name extends MethodName<MethodsOf<P, "server">, true>,
>(
  client: Client<P> | undefined,
  method: Name,
  ...input: InputArguments<Streaming<P, Name>> | OrNoInput<MethodsOf<P, "server">, Name, true>
): Followed<ItemOf<Streaming<P, Name>> | undefined>;
/** The same, with data that `reduce` makes of all the items. */
export function useFollow<
  P extends Protocol,
  Name extends MethodName<MethodsOf<P, "server">, true>,
  Data,
>(
  client: Client<P> | undefined,
  method: Name,
  input: InputOf<Streaming<P, Name>>,
  reducer: Reducer<Data, ItemOf<Streaming<P, Name>>>,
): Followed<Data>;
export function useFollow(
  client: Client | undefined,
  method: string,
  input?: unknown,
  reducer: Reducer<unknown, unknown> = LATEST,
): Followed<unknown> {
  checkOptions("useFollow", reducer, ["reduce", "initial"]);
  const latest = useLatest(reducer);
  // It also marks the state that belongs to this follow, so that no render shows an earlier one's.
  const start = useMemo(
    (): Followed<unknown> => ({ data: reducer.initial, status: "loading", error: undefined }),
    [client, method, keyOf(input)],
  );
  const [state, setState] = useState({ start, now: start });

  useEffect(() => {
    const controller = new AbortController(), { signal } = controller;
    let now = start, isStopped = false, recovery: ReturnType<typeof setTimeout> | undefined;
    function show(change: Partial<Followed<unknown>>): void {
      clearTimeout(recovery);
      if (!signal.aborted) setState({ start, now: now = { ...now, error: undefined, ...change } });
    }
    function onRetry(error: Error): void {
      show({ error });
      // A method that works again may have no item to say so with.
      recovery = setTimeout(show, 2 * MAX_REDIAL_MS, {});
    }
    async function follow(mayStartAgain: boolean): Promise<void> {
      isStopped = false;
      show(start);
      try {
        for await (const item of client!.follow(method, input, { signal, onRetry })) {
          show({ data: latest.current.reduce(now.data, item), status: "live" });
          mayStartAgain = true;
        }
        show({ status: "done" });
      } catch (error) {
        // It was away for so long that what it needs has gone.
        const isGap = error instanceof RemoteError && error.code === "feed-gap";
        if (isGap && mayStartAgain) return follow(false);
        show({ status: "error", error: error as Error });
        isStopped = error instanceof CallLostError || error instanceof SessionLostError;
      }
    }
    /** A client that was refused goes on once the application has signed in and used it again. */
    function onStateChange(): void {
      if (isStopped && client!.state === "connected") follow(true);
    }
    client?.addEventListener("statechange", onStateChange);
    if (client) follow(true);
    return () => {
      client?.removeEventListener("statechange", onStateChange);
      clearTimeout(recovery);
      controller.abort();
    };
  }, [start]);

  const now = state.start === start ? state.now : start;
  const isOffline = useClientState(client) !== "connected" && now.status === "live";
  return useMemo(() => isOffline ? { ...now, status: "offline" } : now, [now, isOffline]);
}

import type { Client } from "../../endpoint/api/client_types.ts";
import { checkOptions } from "../../endpoint/api/option_names.ts";
import type {
  InputOf,
  ItemOf,
  MethodName,
  MethodsOf,
  Protocol,
} from "../../endpoint/api/protocol_types.ts";
import type { PresenceChange } from "../../endpoint/api/user_types.ts";
import { coalesced } from "../../endpoint/promises.ts";
import { CallLostError } from "../../errors.ts";
import { type Followed, type Streaming, useFollow } from "./follow.ts";
import { useEffect, useMemo, useRef, useState } from "./react.ts";
import { keyOf, useLatest } from "./values.ts";

/** Those who are present, each with their data if they have any. */
export type Present<Change = PresenceChange> = ReadonlyMap<
  string,
  (Change extends PresenceChange<infer Data> ? Data : unknown) | undefined
>;

/** The name and input of a method of the server's that calls `setPresence`. */
export type Share<P extends Protocol> = {
  [Name in MethodName<MethodsOf<P, "server">, false>]: readonly [
    Name,
    InputOf<MethodsOf<P, "server">[Name]>,
  ];
}[MethodName<MethodsOf<P, "server">, false>];

interface Room {
  users: Present;
  /** The latest reset. Each means a new loop on the server, which has none of this user's data. */
  reset?: PresenceChange;
}

/**
 * Follows a method that returns a group's presence. `share` is called whenever its input changes in
 * value, and again whenever the server may have lost it.
 */
export function usePresence<
  P extends Protocol,
  Name extends MethodName<MethodsOf<P, "server">, true>,
>(
  client: Client<P> | undefined,
  method: Name,
  input?: InputOf<Streaming<P, Name>>,
  options?: { share?: Share<P> },
): Followed<Present<ItemOf<Streaming<P, Name>>>>;
export function usePresence(
  client: Client | undefined,
  method: string,
  input?: unknown,
  options: { share?: readonly [string, unknown] } = {},
): Followed<Present> {
  checkOptions("usePresence", options, ["share"]);
  const initial: Room = { users: new Map() };
  const { data: { users, reset }, status, error } = useFollow(client, method, input, {
    reduce,
    initial,
  });
  const [failure, setFailure] = useState<{ reset: unknown; error: Error }>();
  const latest = useLatest(options.share), share = useRef<() => unknown>(undefined);
  useEffect(() => {
    const controller = new AbortController(), { signal } = controller;
    // One call at a time, so that a slow link is given only the latest.
    share.current = coalesced(async () => {
      if (!reset || !latest.current) return;
      await client!.call(...latest.current, { signal }).then(
        () => setFailure(undefined),
        (error) => {
          if (!signal.aborted && !(error instanceof CallLostError)) setFailure({ reset, error });
        },
      );
    });
    return () => controller.abort();
  }, [reset]);
  useEffect(() => void share.current!(), [reset, keyOf(options.share)]);
  const shown = error ?? (failure?.reset === reset ? failure?.error : undefined);
  return useMemo(() => ({ data: users, status, error: shown }), [users, status, shown]);
}

function reduce(room: Room, item: unknown): Room {
  const change = item as PresenceChange;
  const users = new Map(change.reset ? [] : room.users);
  for (const user of change.joined) users.set(user, undefined);
  for (const user of change.left) users.delete(user);
  for (const [user, data] of change.data ?? []) users.set(user, data);
  return { users, reset: change.reset ? change : room.reset };
}

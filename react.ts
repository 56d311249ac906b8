"use client";
/**
 * React hooks. Each takes `undefined` for a client, which is what `useClient` gives on a server and
 * in a page's first render.
 *
 * @module
 */
export { useClient, useClientState, useOutbox } from "./adapters/react/client.ts";
export { type Followed, type Reducer, useFollow } from "./adapters/react/follow.ts";
export { type Present, type Share, usePresence } from "./adapters/react/presence.ts";

/** Works out each side's types from the one type that both share. */

/**
 * Describes an application, for `connect<P>` and `serve<P>`. Every member is optional.
 *
 * ```ts
 * interface Chat {
 *   toServer: string;
 *   toClient: { from: string; text: string };
 *   channels: { typing: { toServer: boolean; toClient: string[] } };
 *   serverMethods: { history(count: number): AsyncIterable<string> };
 *   identity: { name: string };
 * }
 * ```
 */
export interface Protocol {
  /** What the client sends on the default channel. */
  toServer?: unknown;
  /** What the server sends on the default channel. */
  toClient?: unknown;
  /** By name, either `{ toServer, toClient }` or one message type for both directions. */
  channels?: object;
  /** The functions that the client calls. */
  serverMethods?: object;
  /** The functions that the server calls. */
  clientMethods?: object;
  /** What a client gives, and `authenticate` gets. */
  credentials?: unknown;
  /** What `authenticate` returns. */
  identity?: unknown;
}

/** A protocol's `serverMethods` or `clientMethods`, from the functions themselves. */
export type InferMethods<Methods> = {
  [Name in keyof Methods]: (input: InputOf<Methods[Name]>) => ResultOf<Methods[Name]>;
};

/** A message of side `S` that comes back undelivered. Its `channel` tells the type of its `value`. */
export type HandedBack<P extends Protocol, S extends Side> = [P] extends [{ channels: infer Named }]
  ?
    | { channel: ""; value: SentBy<P, S> }
    | {
      [Name in keyof Named]: { channel: Name; value: ChannelMessage<Named[Name], S> };
    }[keyof Named & string]
  : { channel: string; value: SentBy<P, S> };

/** Which end of a session a value belongs to. */
export type Side = "client" | "server";

/**
 * A member of `T`, or `Otherwise` if `T` does not require it.
 * @internal
 */
export type Member<T, Key extends string, Otherwise> = [T] extends [Record<Key, infer Value>]
  ? Value
  : Otherwise;

/**
 * The side at the other end.
 * @internal
 */
export type Opposite<S extends Side> = S extends "client" ? "server" : "client";

/**
 * The messages that side `S` sends, where `T` has `toServer` and `toClient`.
 * @internal
 */
export type SentBy<T, S extends Side, Otherwise = unknown> = Member<
  T,
  S extends "client" ? "toServer" : "toClient",
  Otherwise
>;

/**
 * What a protocol's clients give as `credentials`.
 * @internal
 */
export type Credentials<P> = "credentials" extends keyof P ? P["credentials"] : unknown;

/**
 * The channels of a protocol.
 * @internal
 */
export type Channels<P> = Member<P, "channels", Record<string, unknown>>;

/**
 * The messages that side `S` sends on a channel that is described by `T`.
 * @internal
 */
export type ChannelMessage<T, S extends Side> = [T] extends
  [{ toServer: unknown } | { toClient: unknown }] ? SentBy<T, S, never> : T;

/**
 * The methods that side `S` offers.
 * @internal
 */
export type MethodsOf<P, S extends Side> = Member<
  P,
  S extends "server" ? "serverMethods" : "clientMethods",
  Record<string, (input?: unknown) => unknown>
>;

/**
 * What a method takes.
 * @internal
 */
export type InputOf<Method> = Method extends (...args: infer Args) => unknown
  ? (Args extends [] ? undefined : Args[0])
  : never;

/**
 * What a method gives, once awaited.
 * @internal
 */
export type ResultOf<Method> = Method extends (...args: never) => infer Result ? Awaited<Result>
  : never;

/**
 * What a streaming method yields.
 * @internal
 */
export type ItemOf<Method> = ResultOf<Method> extends AsyncIterable<infer Item> ? Item : unknown;

/**
 * The names of the methods that stream their results, or of those that do not.
 * @internal
 */
export type MethodName<Methods, Streams extends boolean> =
  & string
  & {
    [Name in keyof Methods]: unknown extends ResultOf<Methods[Name]> ? Name
      : [ResultOf<Methods[Name]>] extends [never] ? Name
      : (ResultOf<Methods[Name]> extends AsyncIterable<unknown> ? true : false) extends Streams
        ? Name
      : never;
  }[keyof Methods];

/**
 * For a wrong name, TypeScript takes all the right ones, and counts their arguments before it looks at
 * the name. This lets any count pass and still fails, so that the error is about the name.
 * @internal
 */
export type OrNoInput<Methods, Name, Streams extends boolean> =
  [MethodName<Methods, Streams>] extends [Name] ? [] & { "the method needs its input": never }
    : never;

import { count, ProtocolError, RefusedError } from "../errors.ts";
import { LINGER_MS } from "../limits.ts";
import { SERVER_DEFAULTS } from "../server_limits.ts";
import type { Timer } from "../session/clock.ts";
import {
  type Hello,
  readHello,
  type Rejection,
  sameBytes,
  writeRejection,
} from "../session/handshake.ts";
import type { Link, Peer, TransportOptions } from "../transport/link.ts";
import { checkNumber } from "../endpoint/api/checks.ts";
import { Connection } from "../endpoint/connection.ts";
import type { ServeOptions } from "../endpoint/api/option_types.ts";
import { admit } from "./admission.ts";
import type { Directory } from "./directory.ts";
import { identityOf } from "./identity.ts";

/** Takes a server's new links through the handshake and authentication. */
export class Gate {
  readonly connections: Set<Connection> = new Set();
  /** The latest, since `setTls` can replace it. */
  tls: TransportOptions["tls"];
  readonly #directory: Directory;
  readonly #authenticate: ServeOptions["authenticate"];
  readonly #maxHandshakes: number;
  /** In order of arrival. */
  readonly #handshaking = new Map<Connection, Timer>();
  readonly #overflow = new Map<Connection, Timer>();
  /** Why a link is closed with no answer. Each is made once, since an error is slow to make. */
  readonly #tooSlow: ProtocolError;
  readonly #tooMany: ProtocolError;
  #hasExplainedUndefined = false;

  constructor(directory: Directory, { authenticate, maxHandshakes, tls }: ServeOptions) {
    this.tls = tls && { ...tls };
    this.#directory = directory;
    this.#authenticate = authenticate;
    this.#maxHandshakes = checkNumber(
      "maxHandshakes",
      maxHandshakes ?? SERVER_DEFAULTS.maxHandshakes,
      1,
    );
    const { handshakeTimeoutMs } = directory.settings;
    this.#tooSlow = new ProtocolError(
      `the handshake did not finish in ${count(handshakeTimeoutMs)} ms (handshakeTimeoutMs)`,
    );
    this.#tooMany = new ProtocolError(
      `${count(this.#maxHandshakes)} other links are in their handshake (maxHandshakes)`,
    );
  }

  /** Never rejects. */
  async accept(link: Link): Promise<void> {
    const { clock, settings: { handshakeTimeoutMs } } = this.#directory;
    const connection = new Connection(link, clock, this.#closed);
    this.connections.add(connection);
    // Past the limit a link still gets a moment to speak, so that a crowd of silent ones cannot keep
    // sessions from resuming, and a newcomer can be told why it is turned away.
    const crowded = this.#handshaking.size >= this.#maxHandshakes;
    const queue = crowded ? this.#overflow : this.#handshaking;
    if (queue.size >= this.#maxHandshakes) {
      const [[oldest, timer]] = queue;
      timer.cancel();
      queue.delete(oldest);
      oldest.close(this.#tooMany);
    }
    if (crowded) connection.expire(Math.min(handshakeTimeoutMs, LINGER_MS), this.#tooMany);
    else connection.expire(handshakeTimeoutMs, this.#tooSlow);
    const handshake = this.#handshake(connection, crowded);
    // A client that hangs up keeps its place while `authenticate` runs, but not for ever.
    const timer = clock.after(handshakeTimeoutMs, () => queue.delete(connection));
    queue.set(connection, timer);
    const rejection = await handshake;
    timer.cancel();
    queue.delete(connection);
    if (!rejection || connection.isClosed) return;
    connection.reject(writeRejection(rejection));
    this.refused(connection.address, rejection.message);
  }

  refused(address: string, cause: string): void {
    this.#directory.settings.emit?.({ type: "link-refused", address, cause });
  }

  /** Hangs up on the links that have no session. */
  closeHandshakes(): void {
    for (const [connection, timer] of [...this.#handshaking, ...this.#overflow]) {
      timer.cancel();
      connection.close();
    }
  }

  readonly #closed = (connection: Connection): void => {
    const { hasSpoken, cause, address } = connection;
    this.connections.delete(connection);
    // A peer that only hangs up, as a health check does, has not been turned away.
    if (!hasSpoken && cause instanceof ProtocolError) this.refused(address, cause.message);
  };

  async #handshake(connection: Connection, crowded: boolean): Promise<Rejection | undefined> {
    const directory = this.#directory;
    const greeting = await connection.greeting();
    if (!greeting) return;
    let hello: Hello;
    try {
      hello = readHello(greeting);
    } catch (error) {
      return {
        reason: "refused",
        message: `bad handshake: ${(error as Error).message}`,
        final: true,
      };
    }
    if (crowded && !this.#knows(hello)) {
      return { reason: "unavailable", message: this.#tooMany.message };
    }
    await directory.started;
    try {
      // Anyone can claim to resume, and such a link can never open a session.
      const resuming = hello.resume;
      const peer = { ...connection.link.peer, resuming };
      // Nothing reads the request again, and the link would keep its cookies for hours.
      Object.assign(connection.link.peer, { headers: undefined, url: undefined });
      const { aborts } = directory.users;
      const identify = (): Promise<unknown> => this.#identify(hello.credentials, peer);
      for (const attempt of [identify, () => aborts.runFor(hello.id, identify)]) {
        const abortsSince = aborts.fromNow(hello.id);
        const identity = await attempt();
        const user = directory.users.checkUser(identity);
        if (connection.isClosed) return;
        // The answer may be from before the application took this user's rights away.
        if (abortsSince(user) !== undefined) continue;
        return await admit(directory, connection, hello, { identity, user }, abortsSince);
      }
      return { reason: "unavailable", message: "its user's sessions keep being aborted" };
    } catch (error) {
      if (error instanceof RefusedError) return this.#refuseCredentials(hello, error.message);
      directory.settings.report(error);
      return { reason: "unavailable", message: "it cannot take the session at the moment" };
    }
  }

  /** Whether the client has the secret of a session that is here, or was. */
  #knows(hello: Hello): boolean {
    const known = this.#directory.hostOf(hello.id) ?? this.#directory.endings.get(hello.id);
    return known !== undefined && sameBytes(known.secret, hello.secret);
  }

  /** A refusal ends the client's session, unless the client says that it will try again. */
  #refuseCredentials(hello: Hello, message: string): Rejection {
    const life = this.#knows(hello) ? this.#directory.hostOf(hello.id)?.life : undefined;
    if (hello.retries) life?.dropLink("its credentials were refused");
    else life?.end({ reason: "refused", message });
    return { reason: "refused", message };
  }

  /** Resolves to the client's identity, if it has one. Throws `RefusedError` to keep it out. */
  async #identify(credentials: unknown, peer: Peer): Promise<unknown> {
    if (!this.#authenticate) {
      // Only TLS can ask for a certificate, and the server may have other kinds of link too.
      if (!this.tls?.clientCaCerts || peer.certificate) return;
      throw new RefusedError("it takes only clients that show a certificate over TLS");
    }
    const result = await this.#authenticate(credentials, peer);
    if (result) return identityOf(result);
    if (result === undefined && !this.#hasExplainedUndefined) {
      this.#hasExplainedUndefined = true;
      // Not for `onError`, since any wrong token can cause this in a correct program.
      console.warn(
        "Holdfast: authenticate returned undefined, which refuses the client " +
          "(return true to admit one with no identity, or false to refuse without this notice)",
      );
    }
    throw new RefusedError("the credentials were not accepted");
  }
}

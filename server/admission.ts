/** What an authenticated client gets: a new session, its own again, how that ended, or a refusal. */
import type { Connection } from "../endpoint/connection.ts";
import { emitFor } from "../endpoint/events.ts";
import { SessionHost } from "../endpoint/session_host.ts";
import { type Hello, type Rejection, writeWelcome } from "../session/handshake.ts";
import { type Directory, MOVING } from "./directory.ts";
import { lastWordsOf } from "./endings.ts";
import { decodeIdentity, encodeIdentity, sameIdentity, tagOf } from "./identity.ts";
import { ANOTHER_IDENTITY, checkSecret, proofOf } from "./proof.ts";
import type { AbortsSince } from "./users/abort_log.ts";

/** Gives an authenticated client its session, or returns why not. */
export function admit(
  directory: Directory,
  connection: Connection,
  hello: Hello,
  { identity, user }: { identity: unknown; user: string | undefined },
  abortsSince: AbortsSince,
): Promise<Rejection | undefined> {
  const { id, secret } = hello;
  const { endings } = directory;
  const proof = { secret, identity: encodeIdentity(identity) };
  const tag = hello.terms.revision ? tagOf(user, proof.identity) : undefined;
  return directory.inOrder(id, async () => {
    const obstacle = directory.storage && await directory.storage.fetch(id, proof, connection);
    if (obstacle || connection.isClosed) return obstacle;
    const here = directory.hostOf(id);
    const ending = here ? undefined : endings.get(id);
    const known = here ? proofOf(here) : ending;
    const rejection = known ? checkSecret(known, proof) : directory.checkNewcomer(hello, user);
    if (rejection) return rejection;
    if (known && !sameIdentity(known.identity, proof.identity)) {
      const isSameUser = user !== undefined &&
        user === directory.userOf(decodeIdentity(known.identity));
      if (here) await endForIdentity(here, isSameUser);
      if (!isSameUser) return ANOTHER_IDENTITY;
      if (here && !here.storage) return endings.tell(connection, id, lastWordsOf(here), tag);
    }
    if (ending) return endings.tell(connection, id, ending, tag);
    const host = here ??
      (directory.storage
        ? await directory.storage.open(hello, proof, identity, user)
        : directory.add(new SessionHost(directory, hello, identity), proof.identity));
    if (!(host instanceof SessionHost)) return host;
    const { life, storage } = host;
    if (!known) host.origin = directory.origin;
    // The client's next session would overtake the messages that this one has left.
    if (life.outcome?.renew && storage?.end.isFinishing) return MOVING;
    if (storage?.end.isCommitted) return endings.tell(connection, id, lastWordsOf(host), tag);
    // An abort can miss a session that is on its way into the store or out of it.
    const message = abortsSince(host.session.user);
    if (message !== undefined) {
      life.end({ reason: "refused", message });
      return { reason: "refused", message, final: true };
    }
    if (storage && !life.outcome) {
      await Promise.all([
        storage.welcomed(hello.terms),
        directory.mailboxes.memberOf(host)?.joined,
      ]);
    }
    if (life.outcome) return MOVING;
    connection.greet(writeWelcome(directory.settings, host.origin, tag));
    if (!connection.isClosed) connection.attach(host, hello.terms);
    else if (life.state === "connecting") life.awaitLink();
    if (known) return;
    emitFor(host, "session-opened");
    directory.users.limit(host);
    directory.runOnSession(host);
    host.loss.handOver();
  });
}

/** Ends a session whose client has another identity now, so that it keeps none of the old rights. */
async function endForIdentity(host: SessionHost, isSameUser: boolean): Promise<void> {
  const { life, loss, channels, storage } = host;
  if (life.outcome) return;
  const message = "its client has another identity now";
  life.end({ reason: "refused", message, renew: isSameUser || undefined });
  // With no store, what is unread was not acknowledged, and the client sends it again.
  if (!storage) channels.interrupt({ error: loss.error });
  await loss.closed;
}

/**
 * What a session does when its page is left. With no store it cannot be resumed, so it says farewell,
 * and the server need not wait for it.
 *
 * That may not arrive: the link may be down, Firefox closes a page's sockets before it tells the page,
 * and a busy link is reset with bytes on their way. So in those cases the tab's next page says it too.
 */
import { QUIET_LINK_MS } from "../limits.ts";
import type { Ticket } from "../session/handshake.ts";
import type { Outcome } from "../session/lifecycle.ts";
import type { Page } from "../transport/platform.ts";
import type { SessionHost } from "../endpoint/session_host.ts";
import type { Connection } from "../endpoint/connection.ts";

const UNLOADED: Outcome = { reason: "aborted", message: "the page was unloaded", unloaded: true };

type Note = [id: string, secret: number[], farewell: number[]];

/** `resume` opens a link to the server for another session, as far as the server's answer. */
export function watchPage(
  page: Page,
  host: SessionHost,
  { origin, pathname }: URL,
  resume: (ticket: Ticket) => Promise<Connection | undefined>,
): void {
  const { id, secret, life } = host;
  const changeNotes = (change: (notes: Note[]) => Note[]): Note[] =>
    page.changeNotes(origin + pathname, change);

  async function pageLeft(forGood: boolean): Promise<void> {
    const connection = life.attachment && host.connection;
    connection?.flush();
    if (!forGood) return life.dropLink("the page went into the back/forward cache");
    if (host.storage) return;
    const isQuiet = life.lanes.budget.sending === 0 &&
      life.clock.now() - life.heardAt! >= QUIET_LINK_MS;
    life.end(UNLOADED);
    // A socket that takes the farewell stays open for longer than the page runs.
    if (isQuiet) await connection?.closed;
    if (host.connection) changeNotes((notes) => [...notes, [id, [...secret], [...life.farewell!]]]);
  }

  async function sayFarewell([id, secret, farewell]: Note): Promise<void> {
    const connection = await resume({ id, secret: Uint8Array.from(secret) });
    if (!connection) return;
    connection.linger();
    connection.finish(Uint8Array.from(farewell));
    await connection.closed;
    changeNotes((notes) => notes.filter(([other]) => other !== id));
  }

  const stopWatching = page.watch(pageLeft);
  const linked = (): void => {
    // If this fails, the note stays for the next link.
    for (const note of changeNotes((notes) => notes)) sayFarewell(note).catch(() => {});
  };
  if (life.attachment) linked();
  host.watch((_, transition) => {
    if (transition === "linked") linked();
    if (transition === "ended") stopWatching();
  });
}

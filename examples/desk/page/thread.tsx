// @ts-types="npm:@types/react@^19.0.0"
import { type ReactNode, useState } from "npm:react@^19.0.0";
import { useFollow, useOutbox, usePresence } from "../../../react.ts";
import type { Reply, Ticket } from "../shapes.ts";
import { Composer } from "./composer.tsx";
import { Avatar, type DeskClient, Problem, rowsById, Time, Unsent } from "./parts.tsx";

interface Props {
  client: DeskClient;
  user: string;
  id: number;
  /** Absent until the list has come. */
  ticket: Ticket | undefined;
}

/** One ticket: its replies, this user's that are not sent yet, and who else is looking. */
export function Thread({ client, user, id, ticket }: Props): ReactNode {
  const [isTyping, setTyping] = useState(false);
  const [error, setError] = useState<Error>();
  const replies = useFollow(client, "thread", id, rowsById<Reply>());
  const viewers = usePresence(client, "viewers", id, { share: ["typing", [id, isTyping]] });
  const unsent = useOutbox(client, "reply")
    .filter(({ input }) => input.ticket === id && !replies.data.has(input.id));
  const change = useOutbox(client, "setStatus").findLast(({ input }) => input.ticket === id);

  const isOpen = change?.input.isOpen ?? ticket?.isOpen;
  const others = viewers.status === "live"
    ? [...viewers.data.keys()].filter((name) => name !== user)
    : [];
  const typists = others.filter((name) => viewers.data.get(name));
  const toggle = () => client.enqueue("setStatus", { ticket: id, isOpen: !isOpen }).catch(setError);

  return (
    <main>
      <header>
        <a className="back" href="#" aria-label="All tickets">‹</a>
        <div className="title">
          <h2>{ticket?.subject ?? `Ticket ${id}`}</h2>
          {change ? <Unsent call={change} /> : <p>{ticket?.customer}</p>}
        </div>
        <div className="viewers" role="group" aria-label="Also viewing">
          {others.map((name) => <Avatar key={name} name={name} />)}
        </div>
        {ticket && <button type="button" onClick={toggle}>{isOpen ? "Close" : "Reopen"}</button>}
      </header>
      <div className="scroller" tabIndex={0} role="log" aria-label="Replies">
        <ol>
          {replies.status === "loading" && <li className="empty">Waiting for the server…</li>}
          {[...replies.data.values()].map(({ id, author, text, at }) => (
            <li key={id} className={author === user ? "reply own" : "reply"}>
              <p className="by">
                {author} · <Time at={at} />
              </p>
              <p className="text">{text}</p>
            </li>
          ))}
          {unsent.map((call) => (
            <li key={call.id} className="reply own waiting">
              <p className="text">{call.input.text}</p>
              <Unsent call={call} />
            </li>
          ))}
        </ol>
      </div>
      <p className="typing" role="status">
        {typists.length > 0 &&
          `${new Intl.ListFormat("en").format(typists)} ${
            typists.length > 1 ? "are" : "is"
          } typing…`}
      </p>
      <Problem error={replies.error ?? viewers.error ?? error} />
      {isOpen === false
        ? <p className="empty">This ticket is closed.</p>
        : <Composer client={client} user={user} ticket={id} onTyping={setTyping} />}
    </main>
  );
}

// @ts-types="npm:@types/react@^19.0.0"
import { type ReactNode, useState } from "npm:react@^19.0.0";
import { type Followed, useOutbox } from "../../../react.ts";
import type { Ticket } from "../shapes.ts";
import { type DeskClient, Problem, Time, Unsent } from "./parts.tsx";

interface Props {
  client: DeskClient;
  tickets: Followed<ReadonlyMap<number, Ticket>>;
  openId: number;
}

/** The live list: open tickets first, and among them the latest. */
export function Tickets({ client, tickets, openId }: Props): ReactNode {
  const [isAdding, setAdding] = useState(false);
  const [error, setError] = useState<Error>();
  const outbox = useOutbox(client);
  const unsent = new Set(outbox.map(({ method, input }) => method === "reply" && input.ticket));
  const rows = [...tickets.data.values()].sort((a, b) => +b.isOpen - +a.isOpen || +b.at - +a.at);

  async function add(form: FormData): Promise<void> {
    const [customer, subject] = ["customer", "subject"].map((name) => String(form.get(name)));
    await client.enqueue("open", { customer, subject }).then(() => setAdding(false), setError);
  }

  return (
    <nav aria-label="Tickets">
      <header>
        <h2>Tickets</h2>
        <button type="button" onClick={() => setAdding(!isAdding)}>
          {isAdding ? "Cancel" : "New ticket"}
        </button>
      </header>
      {isAdding && (
        <form action={add}>
          <label>
            Customer<input name="customer" required pattern=".*\S.*" maxLength={40} autoFocus />
          </label>
          <label>
            Subject<input name="subject" required pattern=".*\S.*" maxLength={120} />
          </label>
          <button type="submit" className="primary">Open ticket</button>
        </form>
      )}
      <Problem error={tickets.error ?? error} />
      <ul>
        {outbox.map((call) =>
          call.method === "open" && (
            <li key={call.id} className="row">
              <strong>{call.input.subject}</strong>
              <Unsent call={call} />
            </li>
          )
        )}
        {rows.map(({ id, subject, customer, last, isOpen, at }) => (
          <li key={id}>
            <a
              className={isOpen ? "row" : "row closed"}
              href={`#${id}`}
              aria-current={id === openId}
            >
              <strong>{subject}</strong>
              {unsent.has(id)
                ? <span className="unsent">Unsent</span>
                : isOpen
                ? <Time at={at} />
                : <span>Closed</span>}
              <p>{last ? `${customer} · ${last}` : customer}</p>
            </a>
          </li>
        ))}
      </ul>
      {tickets.status === "loading" && <p className="empty">Waiting for the server…</p>}
    </nav>
  );
}

/// <reference lib="dom" />
// @ts-types="npm:@types/react@^19.0.0"
import { type ReactNode, StrictMode } from "npm:react@^19.0.0";
// @ts-types="npm:@types/react-dom@^19.0.0/client"
import { createRoot } from "npm:react-dom@^19.0.0/client";
import { createClient } from "../../../mod.ts";
import { useClient, useClientState, useFollow } from "../../../react.ts";
import { indexedDbStore } from "../../../store/indexeddb.ts";
import type { Desk } from "../server.ts";
import type { Ticket } from "../shapes.ts";
import { Avatar, rowsById, useOpenTicket, useTabText } from "./parts.tsx";
import { Thread } from "./thread.tsx";
import { Tickets } from "./tickets.tsx";

const STATES = {
  connecting: "Connecting…",
  connected: "Online",
  reconnecting: "Offline",
  closed: "Disconnected",
};

function App(): ReactNode {
  const [user, setUser] = useTabText("user");
  return user ? <Workspace user={user} signOut={() => setUser("")} /> : <SignIn signIn={setUser} />;
}

function SignIn({ signIn }: { signIn(name: string): void }): ReactNode {
  return (
    <form className="sign-in" action={(form) => signIn(String(form.get("name")).trim())}>
      <h1>Support desk</h1>
      <p>Sign in under any name. Open a second tab under another, and watch them work together.</p>
      <label>
        Your name
        <input name="name" required pattern=".*\S.*" maxLength={40} autoFocus />
      </label>
      <button type="submit" className="primary">Sign in</button>
    </form>
  );
}

function Workspace({ user, signOut }: { user: string; signOut(): void }): ReactNode {
  // The store keeps what is queued through reloads, and apart from other users'.
  const client = useClient(
    () =>
      createClient<Desk>("/live", { credentials: user, store: indexedDbStore("desk", { user }) }),
    [user],
  );
  const state = useClientState(client);
  const tickets = useFollow(client, "tickets", undefined, rowsById<Ticket>());
  const id = useOpenTicket();
  return (
    <div className={id ? "desk reading" : "desk"}>
      <header className="bar">
        <h1>Support desk</h1>
        <span className={`state ${state}`} role="status">{STATES[state]}</span>
        <Avatar name={user} />
        <button type="button" onClick={signOut}>Sign out</button>
      </header>
      {client && <Tickets client={client} tickets={tickets} openId={id} />}
      {client && id
        ? <Thread key={id} {...{ client, user, id }} ticket={tickets.data.get(id)} />
        : <main className="empty">Choose a ticket.</main>}
    </div>
  );
}

createRoot(document.getElementById("root")!).render(
  <StrictMode>
    <App />
  </StrictMode>,
);
navigator.serviceWorker?.register("/offline.js").catch(console.warn);

/** Holdfast through its plain public API, with every option at its default. */
import { connect, type Protocol, serve, type Session, type Side } from "../../mod.ts";
import type { Store } from "../../store/store.ts";
import type { Message } from "../roles/messages.ts";
import type { Driver, Endpoint, Receive, Room, Setup } from "./driver.ts";

function endpoint(session: Session<Protocol, Side>): Endpoint {
  return {
    send: (message) => session.send(message),
    persist: (message) => session.send(message),
    call: (message) => session.call("echo", message) as Promise<Message>,
  };
}

async function read(session: Session<Protocol, Side>, receive: Receive): Promise<void> {
  for await (const message of session) {
    const wait = receive(message as Message);
    if (wait) await wait;
  }
}

export function driverWith(storeOf?: (setup: Setup, side: Side) => Store): Driver {
  return {
    async listen(setup, receive, accept) {
      const { url, tls } = setup;
      const server = await serve(url, {
        store: storeOf?.(setup, "server"),
        tls: tls && { cert: tls.cert, key: tls.key },
        methods: { echo: (input: unknown) => input },
        onSession(session) {
          accept(endpoint(session));
          read(session, receive);
        },
      });
      return server.url;
    },

    async dial(setup, receive) {
      const { url, tls } = setup;
      const session = await connect(url, {
        ...storeOf && { store: storeOf(setup, "client"), name: "bench" },
        tls: tls && { caCerts: tls.caCerts },
      });
      read(session, receive);
      return endpoint(session);
    },
  };
}

export const driver: Driver = driverWith();

export const room: Room = {
  async listen(url) {
    const server = await serve(url, {
      methods: { join: (_input, { session }) => session.server.group("all").add(session) },
    });
    const group = server.group("all");
    return { url: server.url, broadcast: (message) => group.send(message) };
  },

  async join(url, receive) {
    const session = await connect(url);
    read(session, receive);
    await session.call("join", undefined);
  },
};

/** Holdfast through its plain public API, with every option at its default. */
import { connect, type Protocol, serve, type Session, type Side } from "../../mod.ts";
import type { Message } from "../roles/messages.ts";
import type { Driver, Endpoint, Receive } from "./driver.ts";

function endpoint(session: Session<Protocol, Side>): Endpoint {
  return {
    send: (message) => session.send(message),
    call: (message) => session.call("echo", message) as Promise<Message>,
  };
}

async function read(session: Session<Protocol, Side>, receive: Receive): Promise<void> {
  for await (const message of session) {
    const wait = receive(message as Message);
    if (wait) await wait;
  }
}

export const driver: Driver = {
  async listen({ url, tls }, receive, accept) {
    const server = await serve(url, {
      tls: tls && { cert: tls.cert, key: tls.key },
      methods: { echo: (input: unknown) => input },
      onSession(session) {
        accept(endpoint(session));
        read(session, receive);
      },
    });
    return server.url;
  },

  async dial({ url, tls }, receive) {
    const session = await connect(url, { tls: tls && { caCerts: tls.caCerts } });
    read(session, receive);
    return endpoint(session);
  },
};

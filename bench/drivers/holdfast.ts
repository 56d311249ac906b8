/** Holdfast through its plain public API, with every option at its default. */
import {
  connect,
  type ConnectOptions,
  type Protocol,
  serve,
  type Session,
  type Side,
} from "../../mod.ts";
import type { Store } from "../../store/store.ts";
import type { Message } from "../roles/messages.ts";
import {
  ARRAY_LENGTH,
  type Driver,
  type Endpoint,
  type Receive,
  type Room,
  type Setup,
} from "./driver.ts";

function endpoint(session: Session<Protocol, Side>): Endpoint {
  return {
    send: (message) => session.send(message),
    persist: (message) => session.send(message),
    call: (message) => session.call("echo", message) as Promise<Message>,
  };
}

/** For an application that has its messages in arrays. */
function batchedEndpoint(session: Session<Protocol, Side>, receive: Receive): Endpoint {
  const gathered: Message[] = [];
  const flush = (): Promise<void> => session.sendAll(gathered.splice(0));
  (async () => {
    for await (const batch of session.batches()) {
      for (const message of batch) {
        const wait = receive(message as Message);
        if (wait) await wait;
      }
      if (gathered.length > 0) await flush();
    }
  })();
  return { send: (message) => gathered.push(message) < ARRAY_LENGTH ? undefined : flush(), flush };
}

function startPlain(session: Session<Protocol, Side>, receive: Receive, reuse?: boolean): Endpoint {
  read(session.messages({ reuse }), receive);
  return endpoint(session);
}

async function read(messages: AsyncIterable<unknown>, receive: Receive): Promise<void> {
  for await (const message of messages) {
    const wait = receive(message as Message);
    if (wait) await wait;
  }
}

export function driverWith(
  storeOf?: (setup: Setup, side: Side) => Store | undefined,
  inArrays = false,
  transports?: ConnectOptions["transports"],
): Driver {
  const start: typeof startPlain = inArrays ? batchedEndpoint : startPlain;
  return {
    borrows: inArrays,
    async listen(setup, receive, accept) {
      const { url, tls } = setup;
      const server = await serve(url, {
        store: storeOf?.(setup, "server"),
        tls: tls && { cert: tls.cert, key: tls.key },
        methods: { echo: (input: unknown) => input },
        onSession: (session) => accept(start(session, receive, setup.reuse)),
      });
      return server.url;
    },

    async dial(setup, receive) {
      const { url, tls } = setup;
      const session = await connect(url, {
        ...storeOf && { store: storeOf(setup, "client"), name: "bench" },
        tls: tls && { caCerts: tls.caCerts },
        transports,
      });
      return start(session, receive, setup.reuse);
    },
  };
}

export const driver: Driver = driverWith();

/** With `makesCall`, each member makes one call once it has connected. */
export function roomWith(makesCall: boolean): Room {
  return {
    async listen(url) {
      const server = await serve(url.replace("tcp:", "ws:"), {
        // An application's server has a loop waiting on each session.
        onSession(session) {
          group.add(session);
          return read(session, () => {});
        },
        methods: { echo: (input: unknown) => input },
      });
      const group = server.group("all");
      return { url: server.url, broadcast: (message) => group.send(message) };
    },

    async join(url, receive) {
      const session = await connect(url);
      read(session, receive);
      if (makesCall) await session.call("echo", "hello");
    },
  };
}

export const room: Room = roomWith(false);

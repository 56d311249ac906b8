/**
 * Forwards a local TCP port through one session, a channel per connection, so that ssh or a database
 * connection survives outages. Only the server says where connections lead. A restart of the server
 * ends the open connections, and new ones wait until it is back.
 *
 *     deno run --allow-net examples/tunnel.ts server tcp://127.0.0.1:7000 127.0.0.1:22
 *     deno run --allow-net examples/tunnel.ts client tcp://127.0.0.1:7000 127.0.0.1:2222
 *     ssh -p 2222 127.0.0.1
 *
 * Whoever can reach the server can reach its target. On an open network, add `tls` and `authenticate`.
 */
import {
  type Channel,
  createClient,
  serve,
  type Session,
  SessionLostError,
  type Side,
} from "../mod.ts";

/** `open` names a new connection's channel. `stop` says that its bytes have nowhere to go. */
interface Control {
  action: "open" | "stop";
  name: string;
}

interface Tunnel {
  toServer: Control;
  toClient: Control;
  channels: Record<string, Uint8Array>;
}

/** The connections whose sockets are being read, on one side of one session. */
type Reading = Set<string>;

async function upload(
  socket: Deno.TcpConn,
  channel: Channel<Uint8Array, Uint8Array>,
  reading: Reading,
): Promise<void> {
  // `send` captures the bytes, so one buffer serves every read.
  const buffer = new Uint8Array(64 * 1024);
  while (reading.has(channel.name)) {
    const length = await socket.read(buffer).catch(() => null);
    if (length === null) break;
    await channel.send(buffer.subarray(0, length));
  }
  await channel.end();
}

async function download(
  socket: Deno.TcpConn,
  channel: Channel<Uint8Array, Uint8Array>,
  stop: () => Promise<void>,
): Promise<void> {
  try {
    for await (const bytes of channel.messages({ reuse: true })) {
      for (let at = 0; at < bytes.length;) at += await socket.write(bytes.subarray(at));
    }
    await socket.closeWrite();
  } catch {
    await stop();
    await drain(channel);
  }
}

/** A channel is freed once both sides have ended it and read it to its end. */
async function drain(channel: AsyncIterable<unknown>): Promise<void> {
  for await (const _ of channel);
}

/** Joins a socket to a channel until both directions have ended. */
async function bridge(
  session: Session<Tunnel, Side>,
  name: string,
  opening: Deno.TcpConn | Promise<Deno.TcpConn>,
  reading: Reading,
): Promise<void> {
  const stop = () => session.send({ action: "stop", name });
  const channel = session.channel(name);
  reading.add(name);
  try {
    using socket = await opening;
    socket.setNoDelay(true);
    await Promise.all([upload(socket, channel, reading), download(socket, channel, stop)]);
  } catch (error) {
    report(name, error);
    await Promise.allSettled([stop(), channel.end(), drain(channel)]);
  }
  reading.delete(name);
}

function report(name: string, error: unknown): void {
  console.error("connection %o: %s", name, (error as Error).message);
}

async function runServer(url: string, target: Deno.ConnectOptions): Promise<void> {
  const server = await serve<Tunnel>(url, {
    async onSession(session) {
      const reading: Reading = new Set();
      for await (const { action, name } of session) {
        if (action === "stop") reading.delete(name);
        else {
          // Naming the channel first lets a bad name, or one too many, end this session alone.
          session.channel(name);
          bridge(session, name, Deno.connect(target), reading);
        }
      }
    },
  });
  console.log(`listening on ${server.url}`);
}

async function runClient(url: string, local: Deno.TcpListenOptions): Promise<void> {
  const reading: Reading = new Set();
  let current: Session<Tunnel> | undefined;
  let wake = () => {};
  await using _client = createClient<Tunnel>(url, {
    async onSession(session) {
      current = session;
      wake();
      session.addEventListener("statechange", () => {
        console.error(`session ${session.state}`);
        wake();
      });
      try {
        for await (const { name } of session) reading.delete(name);
      } catch (error) {
        // `onLost` reports a loss.
        if (!(error instanceof SessionLostError)) throw error;
      }
    },
    onLost(error) {
      console.error(error.message);
      // After any other loss, the client opens a new session.
      if (error.reason === "refused") Deno.exit(1);
    },
  });
  using listener = Deno.listen(local);
  console.log(`listening on ${listener.addr.hostname}:${listener.addr.port}`);
  for await (const socket of listener) {
    // A session with no link may turn out to be lost, and would take this connection with it.
    if (current?.state !== "connected") console.error(`waiting for ${url}`);
    while (current?.state !== "connected") await new Promise<void>((resolve) => wake = resolve);
    const session = current;
    const name = crypto.randomUUID();
    // If the session is lost, the bridge finds that out too, and closes the socket.
    session.send({ action: "open", name }).catch(() => {});
    bridge(session, name, socket, reading).catch((error) => {
      socket.close();
      session.abort(error);
    });
  }
}

const [role, url, address = ""] = Deno.args;
const [, hostname, port] = /^\[?(.+?)\]?:(\d+)$/.exec(address) ?? [];
if ((role !== "server" && role !== "client") || !port) {
  console.error(
    "usage: tunnel.ts server <url> <target host:port> | client <url> <local host:port>",
  );
  Deno.exit(2);
}
await (role === "server" ? runServer : runClient)(url, { hostname, port: Number(port) });

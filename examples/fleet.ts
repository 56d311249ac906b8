/**
 * Commands for devices by name. One waits in the device's mailbox until the device has it, through
 * outages, reflashing and restarts of the server.
 *
 *     deno run -A examples/fleet.ts server tcp://127.0.0.1:7001 fleet.db
 *     deno run -A examples/fleet.ts send tcp://127.0.0.1:7001 sensor-7 calibrate
 *     deno run -A examples/fleet.ts device tcp://127.0.0.1:7001 sensor-7
 *     deno run -A examples/fleet.ts list tcp://127.0.0.1:7001
 *     deno run -A examples/fleet.ts kick tcp://127.0.0.1:7001 sensor-7
 */
import { connect, createClient, RemoteError, serve, type SessionSummary } from "../mod.ts";
import { sqliteStore } from "../store/sqlite.ts";

interface Fleet {
  /** An operator has no `device`. */
  identity: { device?: string };
  toClient: string;
  serverMethods: {
    send(order: { device: string; command: string }): void;
    list(): AsyncIterable<SessionSummary>;
    kick(device: string): number;
  };
}

async function runServer(url: string, file: string): Promise<void> {
  const server = await serve<Fleet>(url, {
    store: sqliteStore(file),
    // This takes the client's word. A real fleet would check a certificate or a token here.
    authenticate: (credentials) => ({ device: Object(credentials).device }),
    userOf: ({ device }) => device,
    // A device that was reflashed comes back with a new session, which replaces its old one.
    maxSessionsPerUser: 1,
    middleware: [({ session }, next) => {
      if (session.user === undefined) return next();
      throw new RemoteError("only an operator may do that", "forbidden");
    }],
    methods: {
      send: ({ device, command }, { session }) =>
        session.server.user(device).send(command, { ttlMs: 24 * 3_600_000 }),
      list: (_, { session }) => session.server.listSessions(),
      kick: (device, { session }) => session.server.user(device).abort("an operator ended it"),
    },
    onUndelivered: ({ user, value }) => console.log("%j never got %j", user, value),
  });
  console.log(`listening on ${server.url}`);
  for (const signal of ["SIGINT", "SIGTERM"] as const) {
    process.on(signal, () => server.shutdown());
  }
}

function runDevice(url: string, device: string): void {
  // It opens a new session after each loss, unless it was refused.
  createClient<Fleet>(url, {
    credentials: { device },
    async onSession(session) {
      // After a lost session a command can come again, so each should be safe to repeat.
      for await (const command of session) console.log(`${device} runs: ${command}`);
    },
  });
}

async function runOperator(url: string, role: string, device: string, command: string) {
  await using session = await connect<Fleet>(url);
  if (role === "send") await session.call("send", { device, command });
  else if (role === "kick") console.log(`sessions ended: ${await session.call("kick", device)}`);
  else {
    for await (const { user, state, address } of session.stream("list")) {
      if (user !== undefined) console.log(`${user} ${state} ${address ?? ""}`);
    }
  }
}

const [role, url, ...rest] = process.argv.slice(2);
const ARGUMENTS = new Map([["server", 1], ["device", 1], ["send", 2], ["list", 0], ["kick", 1]]);
if (!url || rest.length !== ARGUMENTS.get(role)) {
  console.error(
    "usage: fleet.ts server URL FILE | device URL NAME | send URL NAME COMMAND | list URL | " +
      "kick URL NAME",
  );
  process.exit(2);
} else if (role === "server") await runServer(url, rest[0]);
else if (role === "device") runDevice(url, rest[0]);
else await runOperator(url, role, rest[0], rest[1]);

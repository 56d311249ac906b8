/** Many sessions between one server process and one client process. */
import assert from "node:assert/strict";
import { connect, type Protocol, serve, type Session } from "../../mod.ts";
import { BURST, type Chatter, DIALS_AT_ONCE, MESSAGE_BYTES, repeatBursts } from "./crowd_work.ts";
import { type Message, messagesOf } from "./messages.ts";

export { cpuPercent } from "./cpu.ts";
export { liveBytes } from "./live_bytes.ts";

const messages = messagesOf(MESSAGE_BYTES, BURST);

// The server.

let sockets: Deno.Conn[] = [];
let received = 0;

/** A proxy in between would need two more sockets per session, and a core of its own. */
function recordAcceptedSockets(): void {
  const { listen } = Deno;
  Deno.listen = ((options: Deno.TcpListenOptions) => {
    const listener = listen(options);
    const accept = listener.accept.bind(listener);
    listener.accept = async () => {
      const socket = await accept();
      sockets.push(socket);
      return socket;
    };
    return listener;
  }) as typeof Deno.listen;
}

async function read(session: Session<Protocol, "server">): Promise<void> {
  let next = 0;
  for await (const message of session) {
    messages.check(message as Message, next++);
    received++;
  }
}

export async function listen(urls: string[]): Promise<string[]> {
  recordAcceptedSockets();
  return [...(await serve(urls, { onSession: (session) => void read(session) })).urls];
}

/** Closes every socket under the library's feet. */
export function cut(): void {
  for (const socket of sockets) socket[Symbol.dispose]();
  sockets = [];
}

/** How many messages arrived since this was last asked. */
export function takeReceived(): number {
  const count = received;
  received = 0;
  return count;
}

// The clients.

const sessions: Session[] = [];
let resumed: Promise<number>;

async function sendBurst(session: Session, count: number): Promise<void> {
  for (let i = 0; i < count; i++) await session.send(messages.make(session.sentCount, false));
  await session.flush();
}

/** Opens more sessions, each of which delivers one message. */
export async function open(url: string | string[], count: number): Promise<void> {
  let left = count;
  await Promise.all(Array.from({ length: DIALS_AT_ONCE }, async () => {
    while (left-- > 0) {
      const session = await connect(url);
      sessions.push(session);
      await sendBurst(session, 1);
    }
  }));
}

async function sendArray(session: Session, length: number): Promise<void> {
  const first = session.sentCount;
  await session.sendAll(Array.from({ length }, (_, i) => messages.make(first + i, false)));
  await session.flush();
}

export function chatter(ms: number, burst: number, inArrays = false): Promise<Chatter> {
  const send = inArrays ? sendArray : sendBurst;
  return repeatBursts(sessions, (session) => send(session, burst), burst, ms);
}

function nextConnection(session: Session): Promise<void> {
  return new Promise((resolve) => {
    session.addEventListener("statechange", function onChange() {
      assert.notEqual(session.state, "closed", "a session was lost in the cut");
      if (session.state !== "connected") return;
      session.removeEventListener("statechange", onChange);
      resolve();
    });
  });
}

/** Starts a clock that stops once every session has connected again. */
export function expectCut(): void {
  const connections = Promise.all(sessions.map(nextConnection));
  const start = performance.now();
  resumed = connections.then(() => performance.now() - start);
}

export function resumeMs(): Promise<number> {
  return resumed;
}

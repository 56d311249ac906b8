/** A small request while 64 KiB messages saturate the same Holdfast session. */
import { connect, type Protocol, serve, type Session } from "../../mod.ts";
import { percentiles } from "../harness/statistics.ts";
import { type Message, messagesOf } from "./messages.ts";

/** A call beside a bulk channel, or an echoed message behind the bulk on the default channel. */
export type Placement = "beside" | "behind";

const chunks = messagesOf(64 * 1024);
const requests = messagesOf("object");
let session: Session;
let chunksSent = 0;

export async function listen(url: string, placement: Placement): Promise<string> {
  async function read(session: Session<Protocol, "server">): Promise<void> {
    let received = 0;
    for await (const message of placement === "beside" ? session.channel("bulk") : session) {
      if (message instanceof Uint8Array) chunks.check(message, received++);
      else await session.send(message);
    }
  }
  const server = await serve(url, {
    methods: { echo: (input: unknown) => input },
    onSession: (session) => void read(session),
  });
  return server.url;
}

export async function dial(url: string): Promise<void> {
  session = await connect(url);
}

async function echoed(request: Message): Promise<unknown> {
  await session.send(request);
  for await (const reply of session) return reply;
}

export async function measure(ms: number, placement: Placement) {
  const bulk = placement === "beside" ? session.channel("bulk") : session;
  const ask = placement === "beside" ? (request: Message) => session.call("echo", request) : echoed;
  const durations: number[] = [];
  const firstChunk = chunksSent;
  const start = performance.now();
  let running = true;
  const sending = (async () => {
    while (running) await bulk.send(chunks.make(chunksSent++, false));
    await bulk.flush();
  })();
  for (let id = 0; id === 0 || performance.now() - start < ms; id++) {
    const asked = performance.now();
    requests.check(await ask(requests.make(id, false)) as Message, id);
    durations.push(performance.now() - asked);
  }
  running = false;
  await sending;
  const bytes = (chunksSent - firstChunk) * 64 * 1024;
  return {
    ...percentiles(durations),
    megabytesPerSecond: bytes / (performance.now() - start) / 1e3,
  };
}

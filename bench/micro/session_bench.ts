/** Whole sessions with default options, and both ends in this process. A time is for a batch. */
import type { Session } from "../../mod.ts";
import { connectOn } from "../../client/connect.ts";
import { realRuntime, type Runtime } from "../../endpoint/runtime.ts";
import { serveOn } from "../../server/serve.ts";
import { messagesOf, type Payload } from "../roles/messages.ts";
import { LOOPBACK, MAY_USE_LOOPBACK, reportIgnored } from "./loopback.ts";
import { memoryTransport } from "./memory_transport.ts";

interface Workload {
  name: string;
  batch: number;
  run(client: Session, batch: number): Promise<void>;
}

const WORKLOADS: Workload[] = [
  { name: "Messages of 64 B", batch: 1000, run: sending(64) },
  { name: "Small objects", batch: 1000, run: sending("object") },
  { name: "Messages of 64 KiB", batch: 32, run: sending(64 * 1024) },
  { name: "Calls, one at a time", batch: 1, run: calling },
  { name: "Calls, all in flight", batch: 256, run: calling },
];

const LINKS = {
  "In memory": await open({ ...realRuntime, transport: memoryTransport() }),
  "Loopback TCP": MAY_USE_LOOPBACK ? await open(realRuntime) : undefined,
};

for (const { name, batch, run } of WORKLOADS) {
  const group = `Session: ${name} (×${batch})`;
  for (const [link, client] of Object.entries(LINKS)) {
    if (!client) reportIgnored(`${group}, ${link}`);
    // `deno bench` waits only for a function that is declared `async`.
    Deno.bench({ group, name: link, ignore: !client, fn: async () => await run(client!, batch) });
  }
}

/** The session stays open until the process ends. */
async function open(runtime: Runtime): Promise<Session> {
  const server = await serveOn(runtime, `tcp://${LOOPBACK}:0`, {
    methods: { echo: (input: unknown) => input },
    async onSession(session) {
      for await (const _ of session);
    },
  });
  return await connectOn(runtime, server.url, {});
}

/** A batch ends when the server's application has read it, and the client has heard so. */
function sending(payload: Payload): Workload["run"] {
  const messages = messagesOf(payload);
  return async (client, batch) => {
    for (let id = 0; id < batch; id++) await client.send(messages.make(id, false));
    await client.flush();
  };
}

async function calling(client: Session, batch: number): Promise<void> {
  const { make } = messagesOf("object");
  await Promise.all(Array.from({ length: batch }, (_, id) => client.call("echo", make(id, false))));
}

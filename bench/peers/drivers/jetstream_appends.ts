/** Publishes to a JetStream stream on file that nobody reads. Each is acknowledged. */
import { jetstream, jetstreamManager, StorageType } from "npm:@nats-io/jetstream@3.4";
import { connect } from "npm:@nats-io/transport-node@3.4";
import { toBytes } from "../../drivers/cbor.ts";
import { appendFor } from "../../roles/appends.ts";

let client: ReturnType<typeof jetstream>;

export async function dial(url: string): Promise<void> {
  const nats = await connect({ servers: url, noAsyncTraces: true });
  await (await jetstreamManager(nats)).streams.add({ name: "log", storage: StorageType.File });
  client = jetstream(nats, { timeout: 30_000 });
}

export function append(ms: number, inFlight: number) {
  return appendFor(ms, inFlight, (message) => client.publish("log", toBytes(message)));
}

/**
 * JetStream: a stream on file each way. Publishes overlap, and each is acknowledged. An ordered
 * consumer reads, since that is JetStream's way to get each message once and in order.
 */
import { jetstream, jetstreamManager, StorageType } from "npm:@nats-io/jetstream@3.4";
import { connect } from "npm:@nats-io/transport-node@3.4";
import { fromBytes, toBytes } from "../../drivers/cbor.ts";
import {
  type Driver,
  type Endpoint,
  type Receive,
  type Setup,
  usualWindow,
} from "../../drivers/driver.ts";
import type { Message } from "../../roles/messages.ts";

const STREAM_BYTES = 512 * 1024 * 1024;
/** With the default, a consumer whose request died in a cut can stay silent for 45 s. */
const HEARTBEAT_MS = 1000;
const PUBLISH_TIMEOUT_MS = 30_000;

async function join(
  { url, payload }: Setup,
  receive: Receive,
  own: string,
  other: string,
): Promise<Endpoint> {
  const nats = await connect({ servers: url, noAsyncTraces: true });
  const { streams } = await jetstreamManager(nats);
  await streams.add({ name: own, storage: StorageType.File, max_bytes: STREAM_BYTES });
  const client = jetstream(nats, { timeout: PUBLISH_TIMEOUT_MS });
  const consumer = await client.consumers.get(own);
  await consumer.consume({
    max_messages: usualWindow(payload),
    idle_heartbeat: HEARTBEAT_MS,
    callback: ({ data }) => void receive(fromBytes(data, payload)),
  });
  const persist = (message: Message) => client.publish(other, toBytes(message));
  return { send: (message) => void persist(message), persist };
}

export const driver: Driver = {
  window: usualWindow,
  borrows: true,

  async listen(setup, receive, accept) {
    accept(await join(setup, receive, "server", "client"));
    return setup.url;
  },

  dial: (setup, receive) => join(setup, receive, "client", "server"),
};

/** NATS core: a subject each way, and request and reply for calls. */
import { connect } from "npm:@nats-io/transport-node@3.4";
import { fromBytes, toBytes } from "../../drivers/cbor.ts";
import { sizeOf } from "../../roles/messages.ts";
import {
  type Driver,
  type Endpoint,
  type Receive,
  type Setup,
  usualWindow,
} from "../../drivers/driver.ts";

const CALL_TIMEOUT_MS = 30_000;

async function join(
  { url, payload }: Setup,
  receive: Receive,
  own: string,
  other: string,
): Promise<Endpoint> {
  const nats = await connect({ servers: url, noAsyncTraces: true });
  nats.subscribe(own, {
    callback(error, { data }) {
      if (error) throw error;
      receive(fromBytes(data, payload));
    },
  });
  nats.subscribe(`${own}.echo`, {
    callback(error, request) {
      if (error) throw error;
      request.respond(toBytes(fromBytes(request.data, payload)));
    },
  });
  await nats.flush();
  const echo = `${other}.echo`;
  return {
    send: (message) => nats.publish(other, toBytes(message)),
    async call(message) {
      const reply = await nats.request(echo, toBytes(message), { timeout: CALL_TIMEOUT_MS });
      return fromBytes(reply.data, payload);
    },
  };
}

export const driver: Driver = {
  // A wider window makes NATS core about 40% faster on small messages.
  window: (payload) => sizeOf(payload) < 4096 ? 16_384 : usualWindow(payload),
  borrows: true,

  async listen(setup, receive, accept) {
    accept(await join(setup, receive, "server", "client"));
    return setup.url;
  },

  dial: (setup, receive) => join(setup, receive, "client", "server"),
};

/** grpc-js with Protocol Buffers: a two-way stream with its own back-pressure, and a unary call. */
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import * as grpc from "npm:@grpc/grpc-js@1";
import { loadSync } from "npm:@grpc/proto-loader@0.8";
import type { Driver, Endpoint, Receive } from "../../drivers/driver.ts";
import type { Message, Payload } from "../../roles/messages.ts";

const schema = loadSync(fileURLToPath(new URL("bench.proto", import.meta.url)), { defaults: true });
const Bench = grpc.loadPackageDefinition(schema).Bench as grpc.ServiceClientConstructor;

type Stream = grpc.ServerDuplexStream<unknown, unknown>;

function endpoint(stream: Stream, payload: Payload, receive: Receive): Endpoint {
  stream.on("data", payload === "object" ? receive : ({ data }) => receive(data));
  return {
    send(message) {
      if (!stream.write(payload === "object" ? message : { data: message })) {
        return once(stream, "drain");
      }
    },
  };
}

export const driver: Driver = {
  borrows: true,

  async listen({ url, payload }, receive, accept) {
    const { hostname, host } = new URL(url);
    const server = new grpc.Server();
    const onStream = (stream: Stream) => accept(endpoint(stream, payload, receive));
    const echo: grpc.handleUnaryCall<Message, Message> = (call, reply) => reply(null, call.request);
    server.addService(Bench.service, { streamBytes: onStream, streamReadings: onStream, echo });
    const bind = promisify(server.bindAsync.bind(server));
    return `tcp://${hostname}:${await bind(host, grpc.ServerCredentials.createInsecure())}`;
  },

  dial({ url, payload }, receive) {
    // Left on, this would send loopback traffic to a proxy named in the environment.
    const options = { "grpc.enable_http_proxy": 0 };
    const client = new Bench(new URL(url).host, grpc.credentials.createInsecure(), options);
    const stream = payload === "object" ? client.streamReadings() : client.streamBytes();
    const call = promisify(client.echo.bind(client)) as Endpoint["call"];
    return Promise.resolve({ ...endpoint(stream, payload, receive), call });
  },
};

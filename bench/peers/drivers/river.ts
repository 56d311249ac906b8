/** River over WebSocket with its binary codec: a `stream` procedure, and an `rpc` for calls. */
import { createServer as createHttpServer } from "node:http";
import {
  createClient,
  createServer,
  Ok,
  Procedure,
  type Result,
  ServiceSchema,
} from "npm:@replit/river@0.17.1";
import { BinaryCodec } from "npm:@replit/river@0.17.1/codec";
import { WebSocketClientTransport } from "npm:@replit/river@0.17.1/transport/ws/client";
import { WebSocketServerTransport } from "npm:@replit/river@0.17.1/transport/ws/server";
import { Type } from "npm:@sinclair/typebox@~0.32.8";
import { WebSocket, WebSocketServer } from "npm:ws@8";
import { type Driver, type Endpoint, type Receive, usualWindow } from "../../drivers/driver.ts";
import type { Message, Payload } from "../../roles/messages.ts";
import { listenOn } from "./http.ts";

const READING = Type.Object({
  id: Type.Number(),
  kind: Type.String(),
  value: Type.Number(),
  tags: Type.Array(Type.String()),
});

function services(payload: Payload, receive: Receive, accept: (endpoint: Endpoint) => void) {
  // River takes only objects at the top level.
  const schema = Type.Object({
    data: Type.Unsafe<Message>(payload === "object" ? READING : Type.Uint8Array()),
  });
  return {
    bench: ServiceSchema.define({
      messages: Procedure.stream({
        init: Type.Object({}),
        input: schema,
        output: schema,
        async handler(_context, _init, input, output) {
          accept({ send: (data) => void output.push(Ok({ data })) });
          for await (const { data } of input) receive(data);
        },
      }),
      echo: Procedure.rpc({
        input: schema,
        output: schema,
        handler: (_context, input) => Promise.resolve(Ok(input)),
      }),
    }),
  };
}

function unwrap(result: Result<{ data: Message }, { code: string; message: string }>): Message {
  if (!result.ok) throw new Error(result.payload.message);
  return result.payload.data;
}

export const driver: Driver = {
  window: usualWindow,
  borrows: true,

  listen({ url, payload }, receive, accept) {
    const http = createHttpServer();
    const sockets = new WebSocketServer({ server: http });
    const transport = new WebSocketServerTransport(sockets, "server", { codec: BinaryCodec });
    createServer(transport, services(payload, receive, accept));
    return listenOn(http, url);
  },

  async dial({ url }, receive) {
    const open = () => Promise.resolve(new WebSocket(url));
    const transport = new WebSocketClientTransport(open, "client", { codec: BinaryCodec });
    type Server = ReturnType<typeof createServer<ReturnType<typeof services>>>;
    const { bench } = createClient<Server>(transport, "server");
    const [input, output] = await bench.messages.stream({});
    (async () => {
      for await (const result of output) receive(unwrap(result));
    })();
    return {
      send: (data) => void input.push({ data }),
      call: async (data) => unwrap(await bench.echo.rpc({ data })),
    };
  },
};

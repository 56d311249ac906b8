/** Socket.IO with connection state recovery, on WebSocket from the start. */
import { createServer } from "node:http";
import { Server } from "npm:socket.io@4";
import { io } from "npm:socket.io-client@4";
import { type Driver, type Room, usualWindow } from "../../drivers/driver.ts";
import { listenOn } from "./http.ts";

export const driver: Driver = {
  window: usualWindow,
  borrows: true,

  listen({ url }, receive, accept) {
    const http = createServer();
    const server = new Server(http, { connectionStateRecovery: {} });
    server.on("connection", (socket) => {
      socket.on("message", receive);
      socket.on("echo", (input, reply) => reply(input));
      // A recovered client gets a new socket object with the old ID, which is also a room.
      if (!socket.recovered) {
        accept({ send: (message) => void server.to(socket.id).emit("message", message) });
      }
    });
    return listenOn(http, url);
  },

  dial: dialWith({ transports: ["websocket"] }),
};

export function dialWith(options: object): Driver["dial"] {
  return ({ url }, receive) => {
    const socket = io(url, options);
    socket.on("message", receive);
    return new Promise((resolve) =>
      socket.once("connect", () =>
        resolve({
          send: (message) => void socket.emit("message", message),
          call: (message) => socket.emitWithAck("echo", message),
        }))
    );
  };
}

export const room: Room = {
  async listen(url) {
    const http = createServer();
    const server = new Server(http, { connectionStateRecovery: {} });
    server.on("connection", (socket) => socket.join("all"));
    return {
      url: await listenOn(http, url),
      broadcast: (message) => void server.to("all").emit("message", message),
    };
  },

  join(url, receive) {
    const socket = io(url, { transports: ["websocket"], forceNew: true });
    socket.on("message", receive);
    return new Promise((resolve) => socket.once("connect", resolve));
  },
};

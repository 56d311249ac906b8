/** Stand-ins for what comes between a client and its server, on real sockets. */
import { once } from "node:events";
import { connect, createServer } from "node:net";

/**
 * A TCP proxy. `onUpgrade(near, pass)` decides the fate of a connection that asks for a WebSocket, and
 * by default it is refused. `upgrades` counts them.
 */
export async function startMiddlebox(target, onUpgrade) {
  const url = new URL(target), port = Number(url.port), sockets = new Set();
  const keep = (socket) => (sockets.add(socket), socket.on("error", () => {}));
  const box = {
    upgrades: 0,
    onUpgrade: onUpgrade ?? ((near) => near.end("HTTP/1.1 403 Forbidden\r\n\r\n")),
    cut: () => sockets.forEach((socket) => socket.destroy()),
  };
  const server = createServer({ noDelay: true }, (near) =>
    keep(near).once("data", (first) => {
      const pass = () => {
        const far = keep(connect({ port, host: "127.0.0.1", noDelay: true }));
        far.write(first);
        near.on("close", () => far.end());
        return near.pipe(far).pipe(near);
      };
      if (!/^upgrade: websocket/im.test(first)) return pass();
      box.upgrades++;
      box.onUpgrade(near, pass, first);
    }));
  await once(server.listen(0, "127.0.0.1"), "listening");
  url.port = server.address().port;
  const dispose = () => (box.cut(), new Promise((resolve) => server.close(resolve)));
  return Object.assign(box, { url: url.href, [Symbol.asyncDispose]: dispose });
}

/** Sends text to a port, and resolves to all that comes back until the port hangs up or that is `enough`. */
export async function rawExchange(url, text, enough) {
  const socket = connect(new URL(url).port, "127.0.0.1").setEncoding("latin1");
  let answer = "";
  socket.on("data", (part) => {
    answer += part;
    if (enough?.test(answer)) socket.destroy();
  }).write(text, "latin1");
  await once(socket, "close");
  return answer;
}

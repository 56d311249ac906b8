import { once } from "node:events";
import { connect, createServer } from "node:net";

/** A line to Postgres that can break at a chosen query, or carry nothing for a time. */
export async function cutter(postgres) {
  const sockets = new Set();
  let due, isHeld = false;
  const server = createServer((client) => {
    const database = connect(postgres.port, "127.0.0.1");
    let losesAnswer = false;
    const cut = () => (line.cuts++, client.destroy());
    for (const socket of [client, database]) {
      sockets.add(socket.setNoDelay().on("error", () => {}));
      socket.on("close", () => [client, database].forEach((end) => end.destroy()));
    }
    client.on("data", (bytes) => {
      const when = due && bytes.includes(due.text) ? due.when : undefined;
      if (when) due = undefined;
      if (when === "before") return cut();
      losesAnswer ||= when === "after";
      database.write(bytes);
    });
    database.on("data", (bytes) => losesAnswer ? cut() : client.write(bytes));
    if (isHeld) client.pause();
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const line = {
    url: postgres.url.replace(postgres.port, server.address().port),
    cuts: 0,
    /** Breaks the next connection that sends this text, `"before"` or `"after"` Postgres has acted. */
    cut: (when, text) => due = { when, text },
    hold: () => (isHeld = true, sockets.forEach((socket) => socket.pause())),
    release: () => (isHeld = false, sockets.forEach((socket) => socket.resume())),
    async [Symbol.asyncDispose]() {
      for (const socket of sockets) socket.destroy();
      await once(server.close(), "close");
    },
  };
  return line;
}

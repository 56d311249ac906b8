import { framesOf, MAGIC, typeOf, write } from "./frames.ts";
import { startClient, startServer } from "./sides.ts";

/** Runs both sides of a conversation through a relay, and resolves to what passed. */
export async function recordWire(conversation) {
  await using server = await startServer(conversation);
  using client = startClient(conversation);
  async function relayAll() {
    const { cutAt, firstServer } = conversation;
    const links = [];
    for (const at of cutAt || firstServer ? [cutAt, undefined] : [undefined]) {
      links.push(await relay(await client.accept(), await server.dial(), at));
    }
    return links;
  }
  return (await Promise.all([relayAll(), client.done, server.done]))[0];
}

async function relay(client, server, cutAt) {
  const link = [];
  let isCut = false;
  async function forward(side, from, to) {
    await write(to, MAGIC);
    for await (const frame of framesOf(from)) {
      isCut ||= `${side} ${typeOf(frame)}` === cutAt;
      if (isCut) break;
      link.push({ side, frame });
      await write(to, frame).catch(() => {});
    }
    await to.closeWrite().catch(() => {});
  }
  await Promise.all([forward("client", client, server), forward("server", server, client)]);
  client.close();
  server.close();
  return link;
}

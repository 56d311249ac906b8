/**
 * The smallest server and client.
 *
 *     deno run --allow-net examples/echo.ts
 */
import { connect, serve } from "../mod.ts";

await using server = await serve("tcp://127.0.0.1:0", {
  async onSession(session) {
    for await (const message of session) await session.send(message);
    await session.close();
  },
});

await using session = await connect(server.url);
await session.send({ hello: "world" });
await session.send(new Uint8Array([1, 2, 3]));
await session.end();
for await (const reply of session) console.log(reply);

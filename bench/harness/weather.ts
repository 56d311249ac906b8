/**
 * Loaded first in each measured Deno process, with `--weathered`. A real process has met failures,
 * losses and all kinds of value before its busy hour, and V8 may have compiled it differently for that.
 */
import { connect, RemoteError, serve } from "../../mod.ts";

const VALUES = [
  ...[0, -1, 2 ** 40, 0.5, NaN, 10n ** 30n, null, undefined, true, "", "é😀", "long ".repeat(100)],
  ...[new Date(), new Map([[1, 2]]), new Set("ab"), new Float32Array(3), new Uint8Array(100_000)],
  Array.from({ length: 5_000 }, (_, at) => ({ [`key ${at % 50}`]: [at] })),
];
const QUIET = { onLost() {}, onError() {}, onCallError() {} };

const gone = await serve("tcp://127.0.0.1:0");
await gone.shutdown();
await connect(gone.url).catch(() => {});

const server = await serve(["tcp://127.0.0.1:0", "ws://127.0.0.1:0"], {
  ...QUIET,
  methods: {
    echo: (input: unknown) => input,
    refuse: () => Promise.reject(new RemoteError("no", "refused")),
    fail: () => JSON.parse("{"),
  },
  async onSession(session) {
    for await (const value of session) await session.send(value);
  },
});
for (const url of server.urls) {
  const session = await connect(url, QUIET);
  const echoes = session.messages();
  for (const value of VALUES) {
    await session.send(value);
    session.reconnect();
    await echoes.next();
    for (const method of ["echo", "refuse", "fail", "missing"]) {
      await session.call(method, value).catch(() => {});
    }
  }
  await session.send(() => {}).catch(() => {});
  session.channel("unread").send("handed back");
  session.abort("on purpose");
  await Array.fromAsync((await session.closed)!.unacknowledged);
}
await server.shutdown({ timeoutMs: 0 });

/** Either end of a session over a link that is long or slow. */
import { setTimeout as sleep } from "node:timers/promises";
import { connect, serve, type Session } from "../../mod.ts";

const windowBytes = 32 * 1024 * 1024;
const chunk = new Uint8Array(64 * 1024);
let session: Session;

export async function listen(url: string): Promise<string> {
  const server = await serve(url, {
    windowBytes,
    onError() {},
    methods: {
      echo: (input: unknown) => input,
      async *stream(count: number) {
        while (count-- > 0) yield chunk;
      },
      async channel(count: number, { session }) {
        while (count-- > 0) await session.send(chunk);
      },
    },
    async onSession(session) {
      for await (const _ of session);
    },
  });
  return server.url;
}

export async function dial(url: string): Promise<void> {
  session = await connect(url, { windowBytes });
}

/** From the request to the last byte. */
export async function download(how: "stream" | "channel", megabytes: number) {
  const start = performance.now();
  let left = Math.ceil(megabytes * 1e6 / chunk.length);
  const bytes = left * chunk.length;
  const sent = how === "channel" && session.call(how, left);
  for await (const _ of sent ? session : session.stream(how, left)) if (--left === 0) break;
  const megabytesPerSecond = bytes / (performance.now() - start) / 1e3;
  await sent;
  return { megabytesPerSecond };
}

/** The slowest of the small calls that are made in `ms`, on a new session that uploads all it can. */
export async function callBesideUpload(url: string, ms: number) {
  const uploader = await connect(url, { onLost() {} });
  const start = performance.now();
  let worstMs = 0;
  const uploading = (async () => {
    while (true) await uploader.send(chunk);
  })().catch(() => {});
  do {
    await sleep(100);
    const asked = performance.now();
    await uploader.call("echo", 1);
    worstMs = Math.max(worstMs, performance.now() - asked);
  } while (performance.now() - start < ms);
  uploader.abort();
  await uploading;
  return { worstMs };
}

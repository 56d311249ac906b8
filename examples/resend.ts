/**
 * Carries on after a session is lost, by sending what it hands back on a new one. Here the server
 * drops the first session on purpose. A server with no store does the same when it restarts.
 *
 *     deno run --allow-net examples/resend.ts
 */
import { connect, serve, SessionLostError } from "../mod.ts";

interface Job {
  id: number;
}

const done = new Set<number>();
await using server = await serve<{ toServer: Job }>("tcp://127.0.0.1:0", {
  async onSession(session) {
    for await (const { id } of session) {
      // The oldest messages that are handed back may have arrived as well.
      if (done.has(id)) continue;
      done.add(id);
      console.log(`did job ${id}`);
      if (id === 3) return session.abort("going down");
    }
  },
});

let jobs: Job[] = [1, 2, 3, 4, 5].map((id) => ({ id }));
while (jobs.length > 0) {
  // The loss is dealt with below, so it need not be logged.
  const session = await connect<{ toServer: Job }>(server.url, { onLost() {} });
  try {
    for (const job of jobs) await session.send(job);
    await session.close();
    jobs = [];
  } catch (error) {
    if (!(error instanceof SessionLostError)) throw error;
    const handedBack = await Array.fromAsync(error.unacknowledged, ({ value }) => value as Job);
    // The jobs past `sentCount` were never accepted, so they are not handed back.
    jobs = [...handedBack, ...jobs.slice(session.sentCount)];
    console.log(`session ${error.reason}, ${jobs.length} jobs to send again`);
  }
}

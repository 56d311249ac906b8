/** A server on Valkey, for the clients of `crowd.ts`. */
import { serve } from "../../mod.ts";
import { valkeyStore, type ValkeyStoreOptions } from "../../store/valkey.ts";
import { type Message, messagesOf } from "./messages.ts";
import { Tally } from "./tally.ts";

const messages = messagesOf(64);
const received = new Tally();

export async function listen(
  url: string,
  valkeyUrl: string,
  options?: ValkeyStoreOptions | null,
): Promise<string> {
  const server = await serve(url, {
    store: await valkeyStore(valkeyUrl, { ...options }),
    async onSession(session) {
      let next = session.receivedCount;
      received.add(next);
      for await (const message of session) {
        messages.check(message as Message, next++);
        received.add(1);
      }
    },
    // A stored session would answer a failed check by trying again.
    onError(error) {
      console.error(error);
      Deno.exit(1);
    },
  });
  return server.url;
}

/** Waits until this server's sessions have had this many messages, counting earlier owners' too. */
export function delivered(total: number): Promise<void> {
  return received.reach(total);
}

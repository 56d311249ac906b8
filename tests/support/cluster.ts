import { valkeyStore } from "../../store/valkey.ts";
import { test } from "./pair.ts";
import { site } from "./site.ts";
import { startValkey, valkeyMissing } from "./valkey.ts";

/** Runs `body` with a way to start servers that share one Valkey. */
export function clusterTest(name, body) {
  if (valkeyMissing) return Deno.test.ignore(name, () => {});
  test(name, async () => {
    await using valkey = await startValkey();
    await using at = site();
    const start = async (options) => at.serve({ store: await valkeyStore(valkey.url), ...options });
    await body({ at, valkey, start });
  });
}

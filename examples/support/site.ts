/** Serves an example's page. A real application would leave this to its bundler and its framework. */
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { fileURLToPath } from "node:url";
import type { Server } from "../../mod.ts";
import { fail } from "./command.ts";

/** Long enough for an answer that is being written to finish. */
const SHUTDOWN_MS = 60_000;

/**
 * Serves `script` with the `index.html` and `style.css` beside it, and Holdfast at `/live`. Resolves
 * once a signal has shut both down.
 */
export async function serveSite(server: Server, script: URL, port: number): Promise<void> {
  const args = ["bundle", "--quiet", "--platform=browser", "--minify", fileURLToPath(script)];
  const files = new Map<string, [type: string, body: Uint8Array]>([
    ["/", ["text/html", readFileSync(new URL("index.html", script))]],
    ["/style.css", ["text/css", readFileSync(new URL("style.css", script))]],
    ["/offline.js", ["text/javascript", readFileSync(new URL("offline.js", import.meta.url))]],
    ["/main.js", ["text/javascript", execFileSync(Deno.execPath(), args, { maxBuffer: Infinity })]],
  ]);
  const site = createServer((request, response) => {
    const [type = "text/plain", body] = files.get(request.url!.split("?")[0]) ?? [];
    response.writeHead(body ? 200 : 404, {
      "content-type": `${type}; charset=utf-8`,
      "content-security-policy": "default-src 'self'; img-src data:",
      "cache-control": "no-cache",
    }).end(body ?? "Not found\n");
  });
  server.attach(site, { path: "/live" });
  try {
    await once(site.listen(port, "127.0.0.1"), "listening");
  } catch (error) {
    await server.shutdown();
    const isInUse = (error as { code?: string }).code === "EADDRINUSE";
    fail(isInUse ? `port ${port} is in use (choose another with --port)` : error);
  }
  // Not `once`: under `deno task`, one Ctrl-C comes twice.
  const stopped = new Promise((resolve) => process.on("SIGINT", resolve).on("SIGTERM", resolve));
  console.log(`listening on http://127.0.0.1:${(site.address() as AddressInfo).port}/`);
  await stopped;
  await server.shutdown({ timeoutMs: SHUTDOWN_MS });
  site.close().closeAllConnections();
}

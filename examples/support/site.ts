/** Serves the page. A real application would leave this to its bundler and its framework. */
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createServer, type Server } from "node:http";
import { fileURLToPath } from "node:url";

const pathOf = (name: string): string => fileURLToPath(new URL(`page/${name}`, import.meta.url));

function bundle(name: string): Uint8Array {
  const args = ["bundle", "--quiet", "--platform=browser", "--minify", pathOf(name)];
  return execFileSync(Deno.execPath(), args);
}

export function createSite(): Server {
  const files = new Map([
    ["/", { type: "text/html", body: readFileSync(pathOf("index.html")) as Uint8Array }],
    ["/style.css", { type: "text/css", body: readFileSync(pathOf("style.css")) }],
    ["/offline.js", { type: "text/javascript", body: readFileSync(pathOf("offline.js")) }],
    ["/main.js", { type: "text/javascript", body: bundle("main.ts") }],
  ]);
  return createServer((request, response) => {
    const file = files.get(request.url!.split("?")[0]);
    response.writeHead(file ? 200 : 404, {
      "content-type": `${file?.type ?? "text/plain"}; charset=utf-8`,
      "content-security-policy": "default-src 'self'; img-src data:",
      "cache-control": "no-cache",
    }).end(file?.body ?? "Not found\n");
  });
}

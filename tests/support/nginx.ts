/** A real nginx, with the configuration that the manual gives. */
import { readFileSync, writeFileSync } from "node:fs";
import { findProgram, Running } from "./cli.ts";
import { freePort } from "./ports.ts";
import { ROOT } from "./programs.ts";
import { tempFolder } from "./runtime.ts";

const NGINX = findProgram("nginx");
export const nginxMissing = NGINX.ignore;

/** Proxies to three servers, or to the same ones again if there are fewer. */
export async function startNginx(urls, edit = (configuration) => configuration) {
  const manual = readFileSync(new URL("docs/deployment.md", ROOT), "utf8");
  const host = `127.0.0.1:${freePort()}`;
  const configuration = /```nginx\n(.*?)```/s.exec(manual)[1]
    .replace(/127\.0\.0\.1:700(\d)/g, (_, at) => new URL(urls[at % urls.length]).host)
    .replace("listen 8080", `listen ${host}`);
  await using stack = new AsyncDisposableStack();
  const { path } = stack.use(tempFolder());
  const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    .map((name) => `${name}_temp_path ${path};`).join(" ");
  writeFileSync(
    `${path}/nginx.conf`,
    `daemon off; master_process off; pid ${path}/pid; error_log stderr notice;
    events { worker_connections 1000; }
    http { access_log off; ${folders} ${edit(configuration)} }`,
  );
  const args = ["-p", path, "-c", "nginx.conf", "-e", "stderr"];
  // It has opened its port by the time that it names its version.
  await stack.use(new Running(NGINX.path, args)).sees(/\[notice\].* nginx\/\d/);
  return Object.assign(stack.move(), { url: `ws://${host}/` });
}

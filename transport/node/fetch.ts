import type { HttpClient } from "../http/client_link.ts";
import type { TransportOptions } from "../link.ts";
import * as modules from "./modules.ts";
import { clientContext } from "./tls.ts";

/** Each context has its own connections. */
const agents = new WeakMap<object, import("node:https").Agent>();

/** `fetch` cannot be given authorities or a certificate in a way that every runtime takes. */
export function httpClient({ protocol }: URL, { tls }: TransportOptions): HttpClient {
  if (protocol !== "wss:" || !tls) return { fetch: (url, init) => fetch(url, init) };
  const https = modules.https();
  const { context: secureContext } = clientContext(tls);
  const agent = agents.get(secureContext) ??
    new https.Agent({ secureContext, keepAlive: true, rejectUnauthorized: true });
  agents.set(secureContext, agent);
  return {
    fetch: (url, { method, headers, body, signal }) =>
      new Promise((resolve, reject) => {
        const fields = Object.fromEntries(headers as Headers);
        https.request(url, { method, headers: fields, signal: signal!, agent }, (response) => {
          const { statusCode: status, headers } = response;
          const stream = modules.stream().Readable.toWeb(response) as ReadableStream;
          try {
            resolve(new Response(stream, { status, headers: headers as Record<string, string> }));
          } catch {
            reject(new Error(`the server answered HTTP ${status}, and not as Holdfast does`));
          }
        }).on("error", reject).end(body);
      }),
  };
}

/** A request of the Fetch API as an `Exchange`. */
import type { Exchange } from "./exchange.ts";

export function respondTo(
  request: Request,
  address: string,
  answer: (exchange: Exchange) => void,
): Promise<Response> {
  const { method, url } = request, { promise, resolve } = Promise.withResolvers<Response>();
  const isSecure = url.startsWith("https:");
  const exchange: Exchange = {
    method,
    isSecure,
    // The runtime may close the request once it has been answered.
    headers: new Headers(request.headers),
    peer: { transport: isSecure ? "https" : "http", address, url },
    async read(take) {
      try {
        for await (const bytes of request.body ?? []) if (!take(bytes)) break;
      } catch {
        // The client has gone.
      }
    },
    respond: (status, headers, body) => resolve(new Response(body, { status, headers })),
    stream(headers) {
      let controller: ReadableStreamDefaultController<Uint8Array>, isOver = false;
      const waiting: (() => void)[] = [];
      const pull = (): void => waiting.splice(0).forEach((written) => written());
      const cancel = (): void => (isOver = true, pull(), exchange.onGone?.());
      const start = (given: typeof controller): void => void (controller = given);
      resolve(new Response(new ReadableStream({ start, pull, cancel }), { headers }));
      return {
        write: (bytes) =>
          new Promise((written) => {
            if (isOver) return written();
            waiting.push(written);
            controller.enqueue(bytes);
          }),
        end() {
          if (!isOver) controller.close();
          isOver = true;
          pull();
        },
      };
    },
  };
  answer(exchange);
  return promise;
}

/** Reaches a `ws://` or `wss://` URL in whichever way gets through. */
import { messageOf, ProtocolError } from "../../errors.ts";
import { HEAD_START_MS } from "../../limits.ts";
import { type Link, UnavailableError, type WebTransport } from "../link.ts";

/**
 * A dial calls `reached` once it has a connection to the server, or at once if it cannot tell. If it
 * fails before that, the other way would do no better.
 */
type Dial = (signal: AbortSignal, reached: () => void) => Promise<Link>;

export const WEB_TRANSPORTS: readonly WebTransport[] = ["websocket", "http"];

/** The second way starts when the first has failed or is slow, and is tried until the first has ended. */
export function dialEither(
  dials: Record<WebTransport, Dial>,
  [first, second]: readonly WebTransport[] = WEB_TRANSPORTS,
  signal: AbortSignal,
): Promise<Link> {
  if (!second) return dials[first](signal, () => {});
  const { promise, resolve, reject } = Promise.withResolvers<Link>();
  const controller = new AbortController(), errors: Error[] = [];
  const abort = (): void => controller.abort(signal.reason);
  let timer: ReturnType<typeof setTimeout> | undefined, running = 0;
  const reached = (): void => void (timer ??= setTimeout(start, HEAD_START_MS, second));

  function start(way: WebTransport): void {
    running++;
    clearTimeout(timer);
    dials[way](controller.signal, reached).then((link) => {
      if (controller.signal.aborted) link.close();
      resolve(link);
      abort();
    }, (error) => {
      errors[way === first ? 0 : 1] = error;
      if (--running > 0) {
        // After an outage, Firefox can hold a WebSocket's dial back for a minute.
        if (way === first || controller.signal.aborted) return;
        return void (timer = setTimeout(start, HEAD_START_MS, second));
      }
      const isHopeless = !timer || signal.aborted || error instanceof UnavailableError ||
        error instanceof ProtocolError;
      if (!errors[1] && !isHopeless) start(second);
      else reject(joined(errors, second));
    });
  }

  if (signal.aborted) abort();
  signal.addEventListener("abort", abort);
  start(first);
  return promise.finally(() => {
    clearTimeout(timer);
    signal.removeEventListener("abort", abort);
  });
}

function joined([first, last]: Error[], way: WebTransport): Error {
  if (!last || last === first || last instanceof UnavailableError) return last ?? first;
  return new Error(`${messageOf(first)}; and by ${way}: ${messageOf(last)}`, { cause: last });
}

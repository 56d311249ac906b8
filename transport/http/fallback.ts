/** Reaches a `ws://` or `wss://` URL in whichever way gets through. */
import { messageOf, ProtocolError } from "../../errors.ts";
import { HEAD_START_MS } from "../../limits.ts";
import { type Link, UnavailableError, type WebTransport } from "../link.ts";

/** `reached` is for a dial that can tell when it has a connection. Short of that, no other would do better. */
export type Dial = (signal: AbortSignal, reached: () => void) => Promise<Link>;

export const WEB_TRANSPORTS: readonly WebTransport[] = ["websocket", "http"];

/** The second way starts when the first has failed or is slow, and then they race. */
export function dialEither(
  dials: Record<WebTransport, Dial>,
  [first, second]: readonly WebTransport[] = WEB_TRANSPORTS,
  signal: AbortSignal,
): Promise<Link> {
  if (!second) return dials[first](signal, () => {});
  const { promise, resolve, reject } = Promise.withResolvers<Link>();
  const controller = new AbortController(), errors: Error[] = [];
  const abort = (): void => controller.abort(signal.reason);
  let timer: ReturnType<typeof setTimeout> | undefined, started = 0, failed = 0;
  const reached = (): void => void (timer ??= setTimeout(start, HEAD_START_MS, second));

  function start(way: WebTransport): void {
    const at = started++;
    clearTimeout(timer);
    dials[way](controller.signal, reached).then((link) => {
      if (controller.signal.aborted) link.close();
      resolve(link);
      abort();
    }, (error) => {
      errors[at] = error;
      if (++failed < started) return;
      const isHopeless = !timer || signal.aborted || error instanceof UnavailableError ||
        error instanceof ProtocolError;
      if (started === 1 && !isHopeless) start(second);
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

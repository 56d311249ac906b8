/** A network inside the process, so that whole sessions can be measured with no permission. */
import type { Acceptor, Transport } from "../../transport/link.ts";
import { HeldSocket } from "../stages/wire.ts";

/** As with a socket, bytes arrive in a later turn of the event loop than the one that wrote them. */
class MemorySocket extends HeldSocket {
  override read(into: Uint8Array): Promise<number | null> {
    if (this.hasInput) setImmediate(() => this.deliver());
    return super.read(into);
  }

  override write(bytes: Uint8Array): Promise<number> {
    setImmediate(() => this.other.deliver());
    return super.write(bytes);
  }
}

/** Every dial reaches the latest listener, whatever the URL. */
export function memoryTransport(): Transport {
  let acceptor: Acceptor;
  return {
    listen(url, _options, given) {
      acceptor = given;
      return Promise.resolve({ url: url.href, close: () => Promise.resolve() });
    },
    dial() {
      const [near, far] = [new MemorySocket(), new MemorySocket()];
      [near.other, far.other] = [far, near];
      acceptor.link(far.toLink());
      return Promise.resolve(near.toLink());
    },
  };
}

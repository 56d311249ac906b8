/** The demo's bad network: a loopback relay that drops each connection in mid-stream. */

const HOSTNAME = "127.0.0.1";

export class CuttingRelay {
  cuts = 0;
  readonly #listener = Deno.listen({ hostname: HOSTNAME, port: 0 });
  readonly #targetPort: number;
  readonly #meanBytes: number;

  /** A connection carries a random number of bytes, `meanBytes` on average, before its cut. */
  constructor(target: string, meanBytes: number) {
    this.#targetPort = Number(new URL(target).port);
    this.#meanBytes = meanBytes;
    this.#accept();
  }

  get url(): string {
    return `tcp://${HOSTNAME}:${this.#listener.addr.port}`;
  }

  [Symbol.dispose](): void {
    this.#listener.close();
  }

  async #accept(): Promise<void> {
    // A connection that fails by itself is one more outage for the session to survive.
    for await (const client of this.#listener) this.#relay(client).catch(() => {});
  }

  async #relay(accepted: Deno.TcpConn): Promise<void> {
    using client = accepted;
    using server = await Deno.connect({ hostname: HOSTNAME, port: this.#targetPort });
    let budget = Math.ceil(this.#meanBytes * (0.5 + Math.random()));
    const forward = async (from: Deno.TcpConn, to: Deno.TcpConn) => {
      to.setNoDelay(true);
      const buffer = new Uint8Array(64 * 1024);
      while (budget > 0) {
        const length = await from.read(buffer);
        if (length === null) return;
        const allowed = Math.min(length, budget);
        budget -= allowed;
        for (let at = 0; at < allowed;) at += await to.write(buffer.subarray(at, allowed));
      }
    };
    await Promise.race([forward(client, server), forward(server, client)]);
    if (budget === 0) this.cuts++;
  }
}

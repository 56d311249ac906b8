import { chunkOf } from "../../codec/scratch.ts";

/** A link with the `read` and `write` of a Deno connection, so that a test can be a story. */
export class PulledLink {
  #link;
  #unread = [];
  #end;
  #wakeReader;
  #writing;

  constructor(link) {
    this.#link = link;
    this.peer = link.peer;
    this.needsReplies = link.needsReplies ?? false;
    link.start({
      received: (bytes, length) => {
        this.#unread.push(new Uint8Array(bytes.subarray(0, length)));
        this.#wakeReader?.();
      },
      drained: () => this.#writing?.resolve(),
      writeFailed: (cause) => this.#writing?.reject(cause),
      ended: (cause) => {
        this.#end = { cause };
        this.#wakeReader?.();
        this.#writing?.reject(cause ?? new Error("the link has ended"));
      },
    });
  }

  async read(into) {
    while (this.#unread.length === 0) {
      if (this.#end?.cause) throw this.#end.cause;
      if (this.#end) return null;
      await new Promise((resolve) => this.#wakeReader = resolve);
    }
    const part = this.#unread[0].subarray(0, into.length);
    into.set(part);
    this.#unread[0] = this.#unread[0].subarray(part.length);
    if (this.#unread[0].length === 0) this.#unread.shift();
    return part.length;
  }

  async write(bytes) {
    if (this.#end) throw new Error("the link has ended");
    const part = bytes.subarray(0, 2 ** 18);
    const writing = this.#writing = Promise.withResolvers();
    if (this.#link.write(chunkOf(part))) writing.resolve();
    await writing.promise;
    return part.length;
  }

  close() {
    this.#link.close();
  }
}

export async function writeAll(link, bytes) {
  for (let at = 0; at < bytes.length;) at += await link.write(bytes.subarray(at));
}

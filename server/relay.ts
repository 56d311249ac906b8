/**
 * Passes the requests of HTTP links between the servers on a shared store. Taking each as a resume
 * would move the session at every request.
 */
import { coalesced } from "../endpoint/promises.ts";
import { HTTP_RELAY_BYTES, MAX_HTTP_BODY_BYTES } from "../server_limits.ts";
import type { Exchange } from "../transport/http/exchange.ts";
import {
  type HttpLinks,
  type LinkRequest,
  type Relay,
  type Reply,
  tooLarge,
} from "../transport/http/links.ts";
import * as modules from "../transport/node/modules.ts";
import type { Servers, Topic } from "./other_servers.ts";

/** Bytes travel as base64. */
type Answer = { status: number; text?: string; bytes?: string };

const BUSY: Reply = [429, "too many requests are on their way to other servers"];
const FAILED: Reply = [502, "the request could not be passed to the server that has its link"];

export class ServerRelay implements Relay {
  readonly #servers: Servers;
  readonly #topic: Topic<LinkRequest & { body: string }, Answer>;
  /** Anyone can name a server, and a question to one that does not exist would cost writes. */
  #known: string[] = [];
  readonly #look = coalesced(async () => this.#known = await this.#servers.others());
  #bytes = 0;

  constructor(servers: Servers, carryOut: HttpLinks["carryOut"]) {
    this.#servers = servers;
    this.#topic = servers.topic("http", async (request) => {
      const read: Exchange["read"] = (take) => Promise.resolve(void take(fromBase64(request.body)));
      const [status, body] = await carryOut(request, { read });
      return typeof body === "object"
        ? { status, bytes: toBase64([body]) }
        : { status, text: body };
    });
  }

  get id(): string {
    return this.#servers.id;
  }

  async pass(id: string, request: LinkRequest, exchange: Exchange): Promise<Reply | undefined> {
    const parts: Uint8Array[] = [];
    let size = 0, held = 0;
    const hold = (bytes: number): boolean => {
      held += bytes;
      return (this.#bytes += bytes) <= HTTP_RELAY_BYTES.all;
    };
    try {
      let hasRoom = hold(HTTP_RELAY_BYTES.each);
      await exchange.read((bytes) => {
        hasRoom &&= hold(bytes.length);
        parts.push(new Uint8Array(bytes));
        return (size += bytes.length) <= MAX_HTTP_BODY_BYTES && hasRoom;
      });
      if (size > MAX_HTTP_BODY_BYTES) return tooLarge();
      if (!hasRoom) return BUSY;
      if (!this.#known.includes(id)) await this.#look();
      if (!this.#known.includes(id)) return;
      const answer = await this.#topic.ask(id, { ...request, body: toBase64(parts) });
      if (!answer) return void await this.#look();
      return [answer.status, answer.bytes ? fromBase64(answer.bytes) : answer.text];
    } catch {
      // The client resumes on another link, and the store reports its own outages.
      return FAILED;
    } finally {
      this.#bytes -= held;
    }
  }
}

function toBase64(parts: Uint8Array[]): string {
  return modules.buffer().Buffer.concat(parts).toString("base64");
}

function fromBase64(text: string): Uint8Array<ArrayBuffer> {
  return modules.buffer().Buffer.from(text, "base64");
}

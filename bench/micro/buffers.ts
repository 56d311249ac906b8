/** The buffer strategies: in the encode stage alone, and in calls over a loopback socket. */
import { ValueReader } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import { Kind } from "../../endpoint/calls/envelope.ts";
import type { Case } from "./case.ts";
import { LOOPBACK, MAY_USE_LOOPBACK } from "./loopback.ts";
import { STRATEGIES, type Strategy } from "./strategies.ts";

const BATCH = 32;
const ENVELOPE_BYTES = 64;
const SIZES = { "64 B": 64, "4 KiB": 4096 };

const request = (input: unknown) => [Kind.REQUEST, 0, "echo", input];
const reply = (result: unknown) => [Kind.RESULT, 1000, result];

export async function bufferCases(resources: DisposableStack): Promise<Case[]> {
  const [client, server] = MAY_USE_LOOPBACK ? await socketPair(resources) : [];
  const cases: Case[] = [];
  for (const [size, bytes] of Object.entries(SIZES)) {
    const payload = new Uint8Array(bytes).fill(7);
    const envelopes = { request: request(payload), reply: reply(payload) };
    const requestBytes = BATCH * encode(envelopes.request).length;
    const replyBytes = BATCH * encode(envelopes.reply).length;
    for (const [variant, make] of Object.entries(STRATEGIES)) {
      const strategy = make(bytes + ENVELOPE_BYTES, BATCH);
      const common = { table: "Buffer strategy", variant, operations: BATCH };
      for (const [kind, envelope] of Object.entries(envelopes)) {
        cases.push({
          ...common,
          row: `Encode a ${kind}, ${size}`,
          run() {
            for (let i = 0; i < BATCH; i++) strategy.append(envelope);
            strategy.clear();
          },
        });
      }
      cases.push({
        ...common,
        row: `End to end, ${size}`,
        ignore: !MAY_USE_LOOPBACK,
        async run() {
          for (let i = 0; i < BATCH; i++) strategy.append(request(payload));
          const requests = await carry(strategy, client, server, requestBytes);
          for (const [, , , input] of requests) strategy.append(reply(input));
          const replies = await carry(strategy, server, client, replyBytes);
          const result = replies[BATCH - 1][2] as Uint8Array;
          if (result[bytes - 1] !== 7) throw new Error(`${variant} garbled a reply`);
        },
      });
    }
  }
  return cases;
}

async function socketPair(resources: DisposableStack): Promise<Deno.TcpConn[]> {
  using listener = Deno.listen({ hostname: LOOPBACK, port: 0 });
  const { hostname, port } = listener.addr;
  const ends = await Promise.all([Deno.connect({ hostname, port }), listener.accept()]);
  for (const end of ends) resources.use(end).setNoDelay(true);
  return ends;
}

/** Sends what the strategy holds, and decodes it at the other end. */
async function carry(strategy: Strategy, from: Deno.Conn, to: Deno.Conn, length: number) {
  const bytes = strategy.gather();
  if (bytes.length !== length) throw new Error(`encoded ${bytes.length} bytes, not ${length}`);
  const [received] = await Promise.all([readExactly(to, length), writeAll(from, bytes)]);
  strategy.clear();
  const reader = new ValueReader(received);
  const envelopes: unknown[][] = [];
  while (!reader.done) envelopes.push(reader.next() as unknown[]);
  return envelopes;
}

async function writeAll(conn: Deno.Conn, bytes: Uint8Array): Promise<void> {
  for (let at = 0; at < bytes.length;) at += await conn.write(bytes.subarray(at));
}

async function readExactly(conn: Deno.Conn, length: number): Promise<Uint8Array> {
  const bytes = new Uint8Array(length);
  for (let at = 0; at < length;) {
    const read = await conn.read(bytes.subarray(at));
    if (read === null) throw new Error(`the socket closed after ${at} of ${length} bytes`);
    at += read;
  }
  return bytes;
}

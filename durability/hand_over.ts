/**
 * The calls that a server has passed to a session's next owner without starting them.
 *
 * An owner usually has to suppose that the last one acted on every request that it received. This
 * record says which it did not. They wait until their client is back, because until then another
 * server may take the session over, and the record is deleted before the first of them starts.
 */
import { decode } from "../codec/decode.ts";
import { encode } from "../codec/encode.ts";
import { inspectedItems } from "../codec/inspect.ts";
import { type Envelope, Kind, STREAMS_INPUT, STREAMS_OUTPUT } from "../endpoint/calls/envelope.ts";
import type { Exchange } from "../endpoint/calls/exchange.ts";
import type { IncomingCall } from "../endpoint/calls/incoming_call.ts";
import { breakOff } from "../endpoint/calls/streams.ts";
import type { SessionHost } from "../endpoint/session_host.ts";
import type { Committer } from "./committer.ts";
import { HAND_OVER_RECORD, readRecord } from "./records.ts";

interface HandOver {
  /** How many envelopes of the incoming calls lane were looked at. */
  read: number;
  /** The requests among those that have not started, oldest first. */
  calls: { id: number; request: Uint8Array; items: number; cancelled: boolean }[];
}

/** Records what the session's next owner may run. Call it as the session is suspended. */
export function handOverCalls(host: SessionHost, { journal }: Committer): void {
  const { callee: { queued }, envelopesRead: read, hasUnread } = host.exchange;
  if (queued.length === 0 && !hasUnread) return;
  try {
    const calls = queued.map((call) => ({
      id: call.id,
      request: encode(requestOf(call)),
      items: inspectedItems(),
      cancelled: call.cancelled !== undefined,
    }));
    journal.record(HAND_OVER_RECORD, { read, calls } satisfies HandOver);
  } catch (error) {
    host.settings.report(error, host.session);
  }
}

/** The envelope of a call that has not started. */
function requestOf(
  { context, form, method, streamsInput, streamsOutput }: IncomingCall,
): unknown[] {
  const { input, metadata } = context!;
  const shape = (streamsInput ? STREAMS_INPUT : 0) | (streamsOutput ? STREAMS_OUTPUT : 0);
  if (form) return [Kind.REQUEST, shape, form[0], input, metadata, method, ...form[1]];
  return [Kind.REQUEST, shape, method, input, metadata];
}

/** Restarts a session's calls. Returns what to call at the next handshake, if they wait for that. */
export function takeOverCalls(
  exchange: Exchange,
  { journal, claim }: Committer,
): (() => void) | undefined {
  const saved = readRecord<HandOver>(claim.records, HAND_OVER_RECORD);
  // The claim would keep the requests in memory for as long as the session is here.
  (claim.records as Map<string, Uint8Array>).delete(HAND_OVER_RECORD);
  if (!saved) {
    exchange.restarted();
    return void exchange.carryOn();
  }
  exchange.restarted(saved.read);
  try {
    for (const { id, request, items, cancelled } of saved.calls) {
      exchange.callee.start(id, decode(request) as Envelope, request.length, items);
      if (cancelled) exchange.callee.cancel(id);
    }
  } catch (cause) {
    breakOff(exchange.host, cause);
  }
  return () => {
    journal.record(HAND_OVER_RECORD, undefined);
    journal.afterCommit(() => exchange.carryOn());
  };
}

/** What the runtimes' TLS libraries say, and what that means for whoever has to fix it. */
import { messageOf, ProtocolError } from "../errors.ts";
import type { Link } from "./link.ts";

const CAUSES: [RegExp, string][] = [
  [/CaUsedAsEndEntity/, "the server's certificate is an authority's; sign a separate one with it"],
  [/ALTNAME|not valid for name|NotValidForName/, "the server's certificate is for another host"],
  [/expired/i, "the server's certificate has expired"],
  [/ISSUER|SIGNATURE|SELF_SIGNED/i, "no trusted authority signed the server's certificate"],
  [/corrupt message|WRONG_VERSION|PACKET_LENGTH|RECORD/i, "the server does not speak TLS"],
];
const CLIENT_CAUSES: [RegExp, string][] = [
  [/NOT_RETURN_A_CERT/, "the client has no certificate, and clientCaCerts demands one"],
  [/WRONG_VERSION|HTTP_REQUEST|corrupt message/, "the client does not speak TLS"],
  [/ALERT/, "the client does not accept the server's certificate or TLS settings"],
  [/ECONNRESET/, "the link ended halfway, so the client may not trust the server's certificate"],
];
const HUNG_UP = /eof|end of file|reset|broken pipe|EPIPE|disconnected|was closed/i;

/** With TLS 1.3, a server that refuses a client's certificate may just hang up after the handshake. */
export function certificateDoubt({ certificateFault }: Link): string {
  const fault = certificateFault ? ` (${certificateFault})` : "";
  return `does it want a client certificate (tls.cert and tls.key) that it trusts${fault}`;
}

export function explainHandshake(cause: Error & { code?: string }): Error {
  const detail = messageOf(cause).trim();
  const said = `${cause.code} ${detail}`;
  const meaning = CAUSES.find(([pattern]) => pattern.test(said))?.[1];
  if (!meaning && HUNG_UP.test(said)) {
    return new Error(`the server hung up or does not speak TLS (${detail})`, { cause });
  }
  return new ProtocolError(`${meaning ?? "TLS handshake failed"} (${detail})`, { cause });
}

/** The same for a server. `rejected` is why it did not accept the client's certificate, if so. */
export function explainClientHandshake(
  cause: Error & { code?: string },
  rejected: unknown,
): string {
  const meaning = rejected
    ? "the client's certificate was not accepted"
    : CLIENT_CAUSES.find(([pattern]) => pattern.test(`${cause.code} ${cause.message}`))?.[1];
  const detail = messageOf(rejected || (cause.code ?? cause));
  return `the TLS handshake failed${meaning ? `: ${meaning}` : ""} (${detail})`;
}

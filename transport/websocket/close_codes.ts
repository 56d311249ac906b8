/** A proxy between here and the server takes smaller messages than Holdfast sends. */
export class FrameLimitError extends Error {}

/** Nothing for a peer that just hung up (RFC 6455, section 7.4). */
export function causeOfClose(code: number): Error | undefined {
  if (code <= 1001 || code === 1005 || code === 1006) return;
  const message = `the WebSocket was closed with code ${code}`;
  return code === 1009
    ? new FrameLimitError(`${message}: a proxy found a frame too large`)
    : new Error(message);
}

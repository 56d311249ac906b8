import type { Duplex } from "node:stream";

/**
 * Sets what the `onread` option does, which Node offers only for a socket that dials. It saves a fresh
 * 64 KiB buffer for every read. A socket that has no such parts, as Bun's, goes on with "data" events.
 * Call it once for a socket: on Node, each call leaves a native listener behind.
 */
export function setReadBuffer(
  socket: Duplex,
  bytes: Uint8Array,
  onRead: (length: number) => void,
): void {
  const handle = Reflect.get(socket, "_handle");
  const symbols = Object.getOwnPropertySymbols(socket);
  const [buffer, callback] = ["kBuffer", "kBufferCb"].map((name) =>
    symbols.find(({ description }) => description === name)
  );
  if (!buffer || !callback || !handle?.useUserBuffer) return;
  // What the stream has already read comes first.
  while (socket.readableLength > 0) socket.read();
  Object.assign(socket, { [buffer]: bytes, [callback]: onRead });
  handle.useUserBuffer(bytes);
}

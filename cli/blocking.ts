/**
 * Another program can leave a pipe, a socket or a terminal non-blocking. Deno then spins while it
 * waits for input, and fails a write that has to wait. Such a write cannot be tried again, because
 * Deno may have kept some of its bytes. So the streams are made blocking, as libuv does for a child.
 */

/** libuv's handle, which is the only way to `fcntl` without permission to run native code. */
interface Pipe {
  open(descriptor: number): number;
  setBlocking(blocking: boolean): number;
}

interface Bindings {
  binding(name: "pipe_wrap"): { Pipe: new (type: number) => Pipe };
}

export function makeStandardStreamsBlock(): void {
  if (!process.versions.deno || process.platform === "win32") return;
  const { Pipe } = (process as unknown as Bindings).binding("pipe_wrap");
  for (const descriptor of [0, 1, 2]) {
    const pipe = new Pipe(0);
    if (pipe.open(descriptor) === 0) pipe.setBlocking(true);
  }
}

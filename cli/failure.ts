/** How the command fails: one line on stderr, and an exit code that says which kind of failure. */

export const EXIT = { failed: 1, usage: 2, unreachable: 3, SIGINT: 130, SIGTERM: 143 } as const;

export class Failure extends Error {
  readonly exitCode: number;

  constructor(message: string, exitCode: number) {
    super(message);
    this.exitCode = exitCode;
  }
}

export function exitCodeOf(error: unknown): number {
  return error instanceof Failure ? error.exitCode : EXIT.failed;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Runs a `connect` or a `serve`. What those reject as an argument came from the command line. */
export async function opening<T>(open: () => T | Promise<T>): Promise<T> {
  try {
    return await open();
  } catch (error) {
    if (error instanceof Failure) throw error;
    const mistyped = [error, (error as Error).cause]
      .some((thrown) => thrown instanceof TypeError || thrown instanceof RangeError);
    throw new Failure(
      messageOf(error).replace("pass startOffline", "pass --wait"),
      mistyped ? EXIT.usage : EXIT.unreachable,
    );
  }
}

import { RefusedError } from "../errors.ts";
import { REFUSAL_DELAYS_MS } from "../limits.ts";
import type { ConnectOptions } from "../endpoint/api/option_types.ts";
import type { SessionHost } from "../endpoint/session_host.ts";

export const OTHER_USER = "the credentials are now another user's";

/** Whether what was accepted under one tag may go under the next. A guest's may go as anyone's. */
export function isSameUser(tag: string | undefined, next: string | undefined): boolean {
  return !tag || next === undefined ||
    tag.split(" ").some((part) => next.split(" ").includes(part));
}

/** Whether a new session can go on from this one's end. */
export function isPassing({ life: { outcome } }: Pick<SessionHost, "life">): boolean {
  return outcome?.reason !== "refused" || outcome.renew === true;
}

/** What a client does when its credentials are refused. All of its sessions share one. */
export class Refusals {
  /** Present while `onRefused` runs. It resolves to the refusal if that stands. */
  pause: Promise<RefusedError | undefined> | undefined;
  /** How many refusals there have been in a row. */
  count = 0;
  readonly #options: ConnectOptions;

  constructor(options: ConnectOptions) {
    this.#options = options;
  }

  /** How long to wait before asking for credentials again. Absent once the tries are used up. */
  get delayMs(): number | undefined {
    const { credentials, headers } = this.#options;
    const mayChange = typeof credentials === "function" || typeof headers === "function";
    return mayChange ? REFUSAL_DELAYS_MS.at(this.count) : undefined;
  }

  askApplication(message: string): void {
    const error = new RefusedError(message);
    this.count = 0;
    this.pause ??= Promise.resolve(error).then((error) => this.#options.onRefused!(error))
      .then(() => undefined, (cause) => new RefusedError(message, { cause })).finally(() =>
        this.pause = undefined
      );
  }
}

import { messageOf, RefusedError } from "../../errors.ts";
import { checkUserName } from "../../endpoint/api/checks.ts";
import type { ServeOptions } from "../../endpoint/api/option_types.ts";
import type { Settings } from "../../endpoint/api/settings.ts";
import { handled } from "../../endpoint/promises.ts";

/** Whom an identity belongs to. Throws what `userOf` throws, or `RefusedError` for a bad result. */
export function findUser(
  userOf: ServeOptions["userOf"],
  identity: unknown,
  report: Settings["report"],
): string | undefined {
  const user: unknown = userOf?.(identity);
  if (user === undefined) return;
  try {
    if (user instanceof Promise) {
      handled(user);
      throw new TypeError("it returned a promise");
    }
    checkUserName(user);
    return user as string;
  } catch (cause) {
    report(new TypeError(`userOf must return text or undefined: ${messageOf(cause)}`));
    throw new RefusedError("the server's userOf gave no valid user");
  }
}

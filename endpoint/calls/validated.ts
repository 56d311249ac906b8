import { MAX_ISSUE_LENGTH, MAX_ISSUES } from "../../server_limits.ts";
import type { CallContext } from "../api/option_types.ts";
import { BadCallError } from "./failures.ts";

/** The part of [Standard Schema](https://standardschema.dev) that `validated` needs. */
export interface Schema<Input = unknown, Output = Input> {
  /** What zod, Valibot, ArkType and others have in common. */
  readonly "~standard": {
    readonly validate: (value: unknown) => Checked<Output> | Promise<Checked<Output>>;
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
  };
}

/** @internal */
export type Checked<Output> =
  | { readonly value: Output; readonly issues?: undefined }
  | { readonly issues: readonly Issue[] };

/** @internal */
export interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: unknown })[] | undefined;
}

/**
 * Makes a method whose input a schema checks and types. A bad input fails the call with the code
 * `"invalid-input"`, and a list of `{ message, path }` as its `data`.
 */
export function validated<Input, Output, Result, Context = CallContext>(
  schema: Schema<Input, Output>,
  method: (input: Output, context: Context) => Result,
): (input: Input, context: Context) => Promise<Awaited<Result>> {
  const standard = schema?.["~standard"];
  if (typeof standard?.validate !== "function" || typeof method !== "function") {
    throw new TypeError("validated takes a Standard Schema, such as one of zod's, and a function");
  }
  return async (input, context): Promise<Awaited<Result>> => {
    const checking = standard.validate(input);
    // Methods start in the order of their calls, which a needless wait would change.
    const checked = checking instanceof Promise ? await checking : checking;
    if (checked.issues) throw invalidInput(checked.issues);
    return await method(checked.value, context);
  };
}

/** A library's own issues may hold the input, or functions. */
function invalidInput(issues: readonly Issue[]): BadCallError {
  const cut = (text: unknown): string => String(text).slice(0, MAX_ISSUE_LENGTH);
  const data = Array.from(issues).slice(0, MAX_ISSUES).map(({ message, path = [] }) => ({
    message: cut(message),
    path: Array.from(path, (step) => {
      const key = typeof step === "object" ? step?.key : step;
      return typeof key === "number" ? key : cut(key);
    }),
  }));
  const each = data.map(({ message, path }) =>
    [path.join("."), message].filter(Boolean).join(": ")
  );
  return new BadCallError(`the input is not valid: ${each.join("; ")}`, "invalid-input", { data });
}

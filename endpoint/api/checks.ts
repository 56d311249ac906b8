/** Checks of what an application passes in. Each error names the value and what was expected. */
import { count } from "../../errors.ts";
import { MAX_NAME_LENGTH, MAX_TTL_MS } from "../../limits.ts";

export function checkNumber(
  name: string,
  value: unknown,
  min: number,
  max: number = Infinity,
): number {
  if (typeof value === "number" && value >= min && value <= max) return value;
  const shown = typeof value === "string" ? `"${value}"` : String(value);
  const range = max === Infinity ? `at least ${count(min)}` : `from ${count(min)} to ${count(max)}`;
  throw new RangeError(`${name} is ${shown}; it must be a number, ${range}`);
}

export function checkSignal(signal: AbortSignal | undefined): void {
  if (signal === undefined || typeof signal?.addEventListener === "function") return;
  throw new TypeError("signal must be an AbortSignal, such as controller.signal");
}

export function checkName(name: unknown, what = "channel"): void {
  if (typeof name !== "string") {
    throw new TypeError(`a ${what}'s name must be a string, not of type ${typeof name}`);
  }
  if (name.length > MAX_NAME_LENGTH) {
    throw new RangeError(
      `a ${what}'s name is ${name.length} characters long; the limit is ${MAX_NAME_LENGTH}`,
    );
  }
  // These would reach the peer as another name.
  if (!name.isWellFormed() || name.startsWith("\uFEFF")) {
    throw new TypeError(
      `the ${what} name ${JSON.stringify(name)} has a lone surrogate or starts with U+FEFF`,
    );
  }
}

export function checkUserName(user: unknown): void {
  if (user === "") throw new TypeError("a user's name cannot be empty");
  checkName(user, "user");
}

/** A lifetime as a store takes it. */
export function checkTtl(ttlMs: unknown): number {
  return Math.ceil(Math.min(checkNumber("ttlMs", ttlMs, 1), MAX_TTL_MS));
}

export function isPlainObject(value: unknown): boolean {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null;
}

export function checkBoolean(name: string, value: unknown): void {
  if (value === undefined || typeof value === "boolean") return;
  throw new TypeError(`${name} is of type ${typeof value}; it must be true or false`);
}

/** What goes to the console. Some programs exit in `onError`, so a new kind of report comes here. */
import { messageOf, SessionLostError } from "../../errors.ts";

const loggedLosses = new WeakSet<SessionLostError>();
const givenAdvice = new WeakMap<object, Set<string>>();

/** The default `onError`. A loss is logged once, and its stack would only show Holdfast's own code. */
export function logError(error: unknown): void {
  if (!(error instanceof SessionLostError)) return console.error(error);
  if (loggedLosses.has(error)) return;
  loggedLosses.add(error);
  const { name, message, cause } = error;
  if (cause === undefined || message.includes(messageOf(cause))) {
    console.error(`${name}: ${message}`);
  } else console.error(`${name}: ${message}; caused by`, cause);
}

/** Warns once for each topic and owner. A peer must not choose the topic, which is remembered. */
export function adviseOnce(owner: object, topic: string, advice: string): void {
  const topics = givenAdvice.get(owner) ?? new Set();
  if (!topics.has(topic)) console.warn(`Holdfast: ${advice}`);
  givenAdvice.set(owner, topics.add(topic));
}

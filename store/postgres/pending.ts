/**
 * The SQL functions only add a value to a table, under their log's lock. Whoever loads the log next
 * puts those values through its rules. Each has its own time and stamp, so a server that only reads
 * gives a feed's messages the cursors that they get when another stores them.
 */
import { encode } from "../../codec/encode.ts";
import { FEED_DEFAULTS, MAIL_TTL_MS } from "../../server_limits.ts";
import { FEED_PREFIX, FeedRules } from "../logs/feed_rules.ts";
import { hasMailbox, MAILBOX_PREFIX, MailRules, skipTicks } from "../logs/mailbox.ts";
import type { Moment } from "../logs/stamps.ts";
import type { Excerpt } from "./excerpt.ts";
import { ORIGIN_LENGTH } from "./sql/logs.ts";

/** They are committed already, so no limit can turn them away. */
const NO_LIMITS = { maxBytes: Infinity, maxTotalBytes: Infinity };

export function momentOf({ micros, stamp }: { micros: number; stamp: string }): Moment {
  const origin = stamp.slice(0, ORIGIN_LENGTH);
  return { date: Math.floor(micros / 1000), origin, newStamp: () => stamp };
}

/** Returns whether the excerpt has all of them. If not, nothing else may be written to it. */
export function foldPending(key: string, excerpt: Excerpt): boolean {
  const { pending, lastPending } = excerpt.loaded;
  const messages = pending.map(({ json }) => encode(JSON.parse(json)));
  if (key.startsWith(FEED_PREFIX)) {
    const name = key.slice(FEED_PREFIX.length);
    pending.forEach((row, at) => {
      const write = { messages: [messages[at]], rule: FEED_DEFAULTS };
      new FeedRules().write(excerpt, name, write, momentOf(row));
    });
  } else if (pending.length > 0) {
    const user = key.slice(MAILBOX_PREFIX.length);
    changeMailbox(
      excerpt,
      user,
      (rules, now) =>
        rules.change(
          excerpt,
          user,
          now,
          (box) => messages.map((bytes) => box.add(encode(["", bytes]), MAIL_TTL_MS, NO_LIMITS)),
        ),
    );
  }
  return (pending.at(-1)?.id ?? null) === lastPending;
}

/** A mailbox that is emptied loses its count of letters, so their numbers follow the clock. */
export function changeMailbox<T>(
  excerpt: Excerpt,
  user: string,
  change: (rules: MailRules, now: number) => T,
): T {
  const rules = new MailRules(), { date } = momentOf(excerpt.loaded);
  skipTicks(excerpt, excerpt.loaded.micros);
  const result = change(rules, date);
  if (!hasMailbox(excerpt, user)) excerpt.erase();
  return result;
}

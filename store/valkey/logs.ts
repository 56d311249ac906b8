/**
 * What the logs of groups, feeds and mailboxes have in common in Valkey. After the prefix, each has
 * its keys under a hash tag of its own:
 *
 * - `log`, a hash: entry N as `b:N`. A change is announced on the channel of this name. Where entries
 *   are consecutive, it also has their stamps as `s:N`, and the range that is kept.
 * - `senders`, a hash: the number, result and time of each sender's latest write, which makes a
 *   write safe to repeat.
 */
import { VALKEY_IDLE_MS, VALKEY_STEP } from "../../server_limits.ts";
import { Watchers } from "../logs/watchers.ts";
import type { Route } from "./route.ts";
import type { Argument, Script } from "./script.ts";

/** A script's first two keys are these. */
export const LOG = `
local log, senders = KEYS[1], KEYS[2]
local function latestWrite(sender)
  local number, result = string.match(call('HGET', senders, sender) or '0', '(%d+) ?(%S*)')
  return tonumber(number), result
end
local function rememberWrite(sender, number, result)
  local time = tonumber(call('TIME')[1])
  if call('HSET', senders, sender, number .. ' ' .. result .. ' ' .. time) == 0 then return end
  local all = call('HGETALL', senders)
  for at = 1, #all, 2 do
    local idle = time - string.match(all[at + 1], '%d+$')
    if idle * 1000 > ${VALKEY_IDLE_MS} then call('HDEL', senders, all[at]) end
  end
end
`;

export const CONSECUTIVE_LOG = `${LOG}
local base, last, size = unpack(call('HMGET', log, 'base', 'last', 'size'))
base, last, size = tonumber(base), tonumber(last), tonumber(size)
local function stamp(sequence) return call('HGET', log, 's:' .. sequence) end
local function append(bytes, stamp)
  last, size = last + 1, size + #bytes
  call('HSET', log, 'b:' .. last, bytes, 's:' .. last, stamp)
end
-- Drops the entries up to a number, and more while they are too large. The stamp at the base stays,
-- to vouch for a cursor that is there. Returns 1 if it has stopped to let others have a turn.
local function trimTo(sequence, maxBytes)
  local left = ${2 * VALKEY_STEP}
  while left > 0 and base < last and (base < sequence or (size > maxBytes and base + 1 < last)) do
    left = left - 1
    size = size - call('HSTRLEN', log, 'b:' .. (base + 1))
    call('HDEL', log, 's:' .. base, 'b:' .. (base + 1))
    base = base + 1
  end
  call('HSET', log, 'base', base, 'last', last, 'size', size)
  return left == 0 and 1 or 0
end
local function entriesAfter(after, room, costOf)
  local found = {}
  for sequence = after + 1, math.min(last, after + ${4 * VALKEY_STEP}) do
    local entry = call('HMGET', log, 'b:' .. sequence, 's:' .. sequence)
    found[#found + 1] = entry
    room = room - costOf(entry[1])
    if room <= 0 then break end
  end
  return found
end
`;

/** The logs of one kind, as one opening of the store sees them. */
export abstract class ValkeyLogs {
  /** Starts each hash tag. */
  protected abstract readonly kind: string;
  /** A log's keys, in the order of a script's `KEYS`. */
  protected abstract readonly parts: string[];
  protected readonly route: Route;
  protected readonly sender: string;
  /** The number of this sender's latest write. */
  protected writes = 0;
  readonly #watchers: Watchers;

  constructor(route: Route, sender: string) {
    this.route = route;
    this.sender = sender;
    this.#watchers = new Watchers((name) => {
      const [channel] = this.keysOf(name);
      const wake = (): void => this.#watchers.wake(name);
      // Something may be published before the subscription starts, or while it is refused.
      route.subscribe(channel, { onMessage: wake, onAnswer: wake });
      return () => route.unsubscribe(channel);
    });
  }

  watch(name: string, onChange: () => void): () => void {
    return this.#watchers.add(name, onChange);
  }

  /** Has every watcher read again, which finds what an outage hid and keeps the log from expiring. */
  wakeAll(): void {
    this.#watchers.wakeAll();
  }

  protected keysOf(name: string): string[] {
    return this.parts.map((part) => `${this.route.prefix}{${this.kind}:${name}}:${part}`);
  }

  protected run<T>(script: Script, name: string, args: Argument[]): Promise<T> {
    return this.route.run(script, this.keysOf(name), () => args);
  }

  /** Runs a script that does a step of trimming, for as long as there is more to do. */
  protected async trim(script: Script, name: string, hasMore: unknown): Promise<void> {
    while (hasMore) hasMore = await this.run(script, name, []);
  }
}

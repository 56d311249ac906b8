/** Feeds in Valkey, under `{f:NAME}`. The log also has the feed's `id`, `era`, rule and `ending`. */
import type { Buffer } from "node:buffer";
import { FEED_MESSAGE_COST, VALKEY_EXPIRY_SLACK_MS } from "../../server_limits.ts";
import type { FeedLogs, FeedPage, FeedStart, FeedWrite } from "../logs/types.ts";
import { CONSECUTIVE_LOG, ValkeyLogs } from "./logs.ts";
import { finite, Script } from "./script.ts";
import { FORMAT_VERSION } from "./scripts.ts";

const FEED = `${CONSECUTIVE_LOG}
local era, id, ending, maxMessages, maxBytes, ttl, writtenAt = unpack(
  call('HMGET', log, 'era', 'id', 'ending', 'maxMessages', 'maxBytes', 'ttl', 'writtenAt'))
era = era or ''
local function changed()
  call('PEXPIRE', log, ttl)
  call('PEXPIRE', senders, ttl + ${VALKEY_EXPIRY_SLACK_MS})
  call('PUBLISH', log, '')
end
`;

const WRITE = new Script(`${FEED}
local sender, number, fresh, knownEra, after, afterStamp, newEnding = unpack(ARGV, 1, 7)
local latest, result = latestWrite(sender)
if latest >= tonumber(number) then return {string.match(result, '(.*),(.*),(.*)')} end
if ending or (era ~= '' and knownEra ~= '*' and knownEra ~= era) then return 'ended' end
if after ~= '' and (tonumber(after) ~= (last or 0) or (afterStamp ~= '' and afterStamp ~= stamp(after))) then
  return 'conflict'
end
-- A writer that finds no room must still be able to tell its readers.
if last and newEnding ~= '' then evenIfFull(log) end
if not last then
  base, last, size, maxMessages, maxBytes, ttl = 0, 0, 0, unpack(ARGV, 8, 10)
  call('HSET', log, 'format', ${FORMAT_VERSION}, 'id', fresh, 's:0', fresh,
    'maxMessages', maxMessages, 'maxBytes', maxBytes, 'ttl', ttl)
end
call('HSET', log, 'writtenAt', now())
for at = 11, #ARGV do append(ARGV[at], fresh) end
if newEnding ~= '' then call('HSET', log, 'ending', newEnding) end
local hasMore = trimTo(last - maxMessages, tonumber(maxBytes))
result = {tostring(last), stamp(last), era}
rememberWrite(sender, number, table.concat(result, ','))
changed()
result[4] = hasMore
return result
`);

const TRIM = new Script(`${FEED}
evenIfFull(log)
return last and trimTo(last - maxMessages, tonumber(maxBytes))
`);

/** Takes a cursor, or with no stamp how many to go back, and then the most bytes wanted. */
const READ = new Script(`${FEED}
if not last then return {era} end
local after, room = tonumber(ARGV[1]), tonumber(ARGV[3])
local page = {era, id, last, stamp(last), writtenAt, writtenAt + ttl - now(), ending or ''}
if ARGV[2] == '' then after = after < 0 and 0 or math.max(base, last - after)
elseif stamp(ARGV[1]) ~= ARGV[2] then return page end
if after < base then return page end
local function costOf(bytes) return #bytes + ${FEED_MESSAGE_COST} end
page[8], page[9], page[10] = after, stamp(after), room > 0 and entriesAfter(after, room, costOf) or {}
return page
`);

const DELETE = new Script(`${FEED}
if latestWrite(ARGV[1]) >= tonumber(ARGV[2]) then return end
ttl = ttl or ARGV[4]
call('UNLINK', log)
call('HSET', log, 'era', ARGV[3])
rememberWrite(ARGV[1], ARGV[2], '')
changed()
`);

type Page = [
  era: Buffer,
  id: Buffer | undefined,
  last: number,
  lastStamp: Buffer,
  writtenAt: Buffer,
  expiresInMs: number,
  ending: Buffer,
  after: number,
  afterStamp: Buffer | undefined,
  entries: [bytes: Buffer, stamp: Buffer][] | undefined,
];

export class ValkeyFeeds extends ValkeyLogs implements FeedLogs {
  protected readonly kind = "f";
  protected readonly parts = ["log", "senders"];

  async write(
    name: string,
    { messages, ending, rule, era = "*", after }: FeedWrite,
  ): ReturnType<FeedLogs["write"]> {
    const reply = await this.run<Buffer | Buffer[]>(WRITE, name, [
      ...this.#nextWrite(),
      ...[era, after === null ? 0 : after?.sequence ?? "", after?.stamp ?? "", ending ?? ""],
      ...[rule.maxMessages, rule.maxBytes, rule.ttlMs].map(finite),
      ...messages,
    ]);
    if (!Array.isArray(reply)) return String(reply) as "conflict" | "ended";
    await this.trim(TRIM, name, reply[3]);
    const [sequence, stamp, newEra] = reply.map(String);
    return { last: { sequence: Number(sequence), stamp }, era: newEra };
  }

  async read(name: string, start: FeedStart, maxBytes: number): Promise<FeedPage> {
    const from = typeof start === "object"
      ? [start.sequence, start.stamp]
      : [start === "first" ? -1 : finite(start), ""];
    const [era, id, last, lastStamp, writtenAt, expiresInMs, ending, after, afterStamp, entries] =
      await this.run<Page>(READ, name, [...from, finite(maxBytes)]);
    return {
      era: String(era),
      head: id && {
        id: String(id),
        last: { sequence: last, stamp: String(lastStamp) },
        writtenAt: Number(String(writtenAt)),
        expiresInMs,
        ending: ending.length > 0 ? new Uint8Array(ending) : undefined,
      },
      after: afterStamp && { sequence: after, stamp: String(afterStamp) },
      messages: (entries ?? []).map(([bytes, stamp]) => ({ stamp: String(stamp), bytes })),
    };
  }

  async delete(name: string, ttlMs: number): Promise<void> {
    await this.run(DELETE, name, [...this.#nextWrite(), ttlMs]);
  }

  /** Each write has a stamp of its own, because Valkey may lose one and take the next. */
  #nextWrite(): [sender: string, number: number, stamp: string] {
    const number = ++this.writes;
    return [this.sender, number, this.sender.slice(-10) + number.toString(36)];
  }
}

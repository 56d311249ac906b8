/**
 * Groups in Valkey, under `{g:NAME}`. The log also has `moves`, which grows while a member is
 * receiving. `members` has the members by cursor.
 */
import { Buffer } from "node:buffer";
import { MAX_GROUP_LOG_BYTES, VALKEY_IDLE_MS, VALKEY_STEP } from "../../server_limits.ts";
import { GroupPace } from "../logs/group_pace.ts";
import type { Cursor } from "../logs/types.ts";
import type { Broadcast, SharedGroups } from "../store.ts";
import { CONSECUTIVE_LOG, ValkeyLogs } from "./logs.ts";
import { finite, Script } from "./script.ts";
import { FORMAT_VERSION } from "./scripts.ts";

const GROUP = `${CONSECUTIVE_LOG}
local members = KEYS[3]
-- A log is deleted with its last member, so one with none has lost them. They have to find a gap.
if last and call('EXISTS', members) == 0 then
  call('UNLINK', log)
  call('PUBLISH', log, '')
  base, last, size = nil, nil, nil
end
local function touch()
  for _, name in ipairs({log, senders, members}) do call('PEXPIRE', name, ${VALKEY_IDLE_MS}) end
end
-- A number that changes while members get on, and about how many bytes the fastest has yet to queue.
local function lead()
  local fastest = tonumber(call('ZRANGE', members, -1, -1, 'WITHSCORES')[2])
  if not fastest or not last or last == base then return 0, 0 end
  local moves = tonumber(call('HGET', log, 'moves')) or 0
  return fastest + moves, math.floor(size * (last - math.max(fastest, base)) / (last - base))
end
local function trim()
  local slowest = tonumber(call('ZRANGE', members, 0, 0, 'WITHSCORES')[2])
  if not slowest then
    call('UNLINK', log, members, senders)
    return
  end
  local hasMore = trimTo(slowest, ${MAX_GROUP_LOG_BYTES})
  touch()
  return hasMore
end
`;

const JOIN = new Script(`${GROUP}
if not last then
  last = 0
  call('HSET', log, 'format', ${FORMAT_VERSION}, 'base', 0, 'last', 0, 'size', 0, 's:0', ARGV[2])
  -- Members that outlived their log have missed something.
  for _, member in ipairs(call('ZRANGE', members, 0, -1)) do call('ZADD', members, -1, member) end
end
call('ZADD', members, 'NX', last, ARGV[1])
touch()
local cursor = tonumber(call('ZSCORE', members, ARGV[1]))
return {cursor, stamp(cursor) or 'gone'}
`);

const LEAVE = new Script(`${GROUP}
call('ZREM', members, ARGV[1])
return last and trim()
`);

const TRIM = new Script(`${GROUP}
evenIfFull(log)
return last and trim()
`);

const MEMBERS = new Script(`return call('ZRANGE', KEYS[3], 0, -1)`);

/** Takes the sender, its number for this broadcast and for one that must be in first, and the rest. */
const PUBLISH = new Script(`${GROUP}
local count = call('ZCARD', members)
if not last then
  -- If Valkey has lost the group, this is how its members find out that they are missing something.
  call('PUBLISH', log, '')
  return {0, 0, 0}
end
for at = 5, #ARGV do
  if call('ZSCORE', members, ARGV[at]) then count = count - 1 end
end
local latest = latestWrite(ARGV[1])
if latest >= tonumber(ARGV[2]) then return {count, lead()} end
if latest < tonumber(ARGV[3]) then return redis.error_reply('TRYAGAIN an earlier one is missing') end
rememberWrite(ARGV[1], ARGV[2], '')
append(ARGV[4], ARGV[1] .. ':' .. ARGV[2])
local hasMore = trim()
call('PUBLISH', log, '')
local progress, ahead = lead()
return {count, progress, ahead, hasMore}
`);

const LEAD = new Script(`${GROUP}
return {lead()}
`);

const MOVE = new Script(`${GROUP}
if last then call('HINCRBY', log, 'moves', 1) end
`);

const READ = new Script(`${GROUP}
if stamp(ARGV[1]) ~= ARGV[2] then return false end
touch()
local function costOf(entry) return #entry - string.find(entry, '\\n', 1, true) end
return entriesAfter(ARGV[1], tonumber(ARGV[3]), costOf)
`);

const ADVANCE = new Script(`${GROUP}
if stamp(ARGV[1]) ~= ARGV[2] then return end
for at = 3, #ARGV do call('ZADD', members, 'XX', 'GT', ARGV[1], ARGV[at]) end
return trim()
`);

export class ValkeyGroups extends ValkeyLogs implements SharedGroups {
  protected readonly kind = "g";
  protected readonly parts = ["log", "senders", "members"];
  /** The numbers of the broadcasts that await an answer, and the latest of them in each group. */
  readonly #unanswered = new Set<number>();
  readonly #latest = new Map<string, number>();
  readonly #pace = new GroupPace((group) => this.run(LEAD, group, []));

  async join(group: string, member: string): Promise<Cursor> {
    const args = [member, crypto.randomUUID()];
    const [sequence, stamp] = await this.run<[number, Buffer]>(JOIN, group, args);
    return { sequence, stamp: stamp.toString() };
  }

  async leave(group: string, member: string): Promise<void> {
    await this.trim(TRIM, group, await this.run(LEAVE, group, [member]));
  }

  async members(group: string): Promise<string[]> {
    return (await this.run<Buffer[]>(MEMBERS, group, [])).map(String);
  }

  async publish(group: string, broadcast: Broadcast): Promise<number> {
    const [count, progress, lead, hasMore] = await this.#append(group, broadcast);
    await this.trim(TRIM, group, hasMore);
    await this.#pace.wait(group, [progress, lead]);
    return count;
  }

  async #append(
    group: string,
    { channel, except, bytes }: Broadcast,
  ): Promise<[count: number, progress: number, lead: number, hasMore?: number]> {
    const entry = Buffer.concat([Buffer.from(`${JSON.stringify([channel, except])}\n`), bytes]);
    const excepted = [...new Set(except)];
    const number = ++this.writes;
    const previous = this.#latest.get(group) ?? 0;
    this.#latest.set(group, number);
    this.#unanswered.add(number);
    try {
      // Valkey can turn one request away and take the next, which must then not overtake it.
      return await this.route.run(PUBLISH, this.keysOf(group), () => {
        const after = this.#unanswered.has(previous) ? previous : 0;
        return [this.sender, number, after, entry, ...excepted];
      });
    } finally {
      this.#unanswered.delete(number);
      if (this.#latest.get(group) === number) this.#latest.delete(group);
    }
  }

  async read(group: string, after: Cursor, maxBytes: number): ReturnType<SharedGroups["read"]> {
    const args = [after.sequence, after.stamp, finite(maxBytes)];
    const entries = await this.run<Buffer[][] | null>(READ, group, args);
    if (!entries) return "gap";
    return entries.map(([entry, stamp], index) => {
      const end = entry.indexOf("\n");
      const [channel, except] = JSON.parse(entry.toString("utf8", 0, end));
      const cursor = { sequence: after.sequence + index + 1, stamp: stamp.toString() };
      return { channel, except, bytes: new Uint8Array(entry.subarray(end + 1)), cursor };
    });
  }

  async advance(group: string, members: string[], cursor: Cursor): Promise<void> {
    const steps: Promise<unknown>[] = [];
    for (let at = 0; at < members.length; at += VALKEY_STEP) {
      const some = members.slice(at, at + VALKEY_STEP);
      steps.push(this.run(ADVANCE, group, [cursor.sequence, cursor.stamp, ...some]));
    }
    await this.trim(TRIM, group, (await Promise.all(steps)).at(-1));
  }

  async keepWaiting(group: string): Promise<void> {
    await this.run(MOVE, group, []);
  }
}

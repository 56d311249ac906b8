/**
 * What runs inside Valkey for mailboxes, under `{m:USER}`.
 *
 * - The log has, for letter N, when it expires as `e:N`, and the tick of its acknowledgement as `a:N`.
 *   It has the tick at which a member joined as `j:ID`, whether any has, and what the letters cost.
 * - `letters` and `acknowledged` are sets of numbers, in order. `members` is by cursor.
 * - `mail:due` has every letter as `N:USER`, by deadline, and `mail:acknowledged` those that are, by
 *   when they were.
 * - `mail:all` has what all letters cost and what the acknowledged ones do, which server is taking
 *   the overdue ones, and the latest deadline, which no key with letters expires before.
 *
 * Numbers and ticks follow the clock, so that they still grow after Valkey has lost data. Any of the
 * keys may be missing, as after an eviction. So each script first checks that they agree, and if not
 * rebuilds the rest from the log. A letter that the log has lost is counted in `mail:all`, as `lost`.
 */
import type { Buffer } from "node:buffer";
import {
  KEPT_FREE_FACTOR,
  KEPT_FREE_SHARE,
  LETTER_COST,
  LOG_SWEEP_STEP,
  MAIL_LEASE_MS,
  ONLINE_MAIL_SHARE,
  VALKEY_IDLE_MS,
  VALKEY_STEP,
} from "../../server_limits.ts";
import { LOG } from "./logs.ts";
import { Script } from "./script.ts";
import { FORMAT_VERSION } from "./scripts.ts";

const KEEP_MS = 12 * VALKEY_IDLE_MS;
/** What a script returns when it has done a step of a long job, and has to be run again. */
export const AGAIN = "AGAIN";

const NOTICE_LOST_INDEX = `
if call('EXISTS', due) == 0 and (tonumber(call('HGET', all, 'cost')) or 0) > 0 then
  evenIfFull(all)
  call('HSET', all, 'cost', 0, 'acknowledged', 0, 'lostIndex', 1)
end`;

/** The user comes first. */
const MAILBOX = `${LOG}
local letters, acknowledged, members = unpack(KEYS, 3)
local user, time = ARGV[1], now()
local prefix = string.sub(log, 1, #log - #('{m:' .. user .. '}:log'))
local due, all = prefix .. 'mail:due', prefix .. 'mail:all'
local allAcknowledged = prefix .. 'mail:acknowledged'
local function whole(number) return string.format('%.0f', number) end
local function amount(hash, field) return tonumber(call('HGET', hash, field)) or 0 end
local function tick()
  local next = whole(math.max(amount(log, 'tick') + 1, time * 1000))
  call('HSET', log, 'tick', next, 'format', ${FORMAT_VERSION})
  return next
end
local function addToTotal(field, cost)
  if call('HINCRBY', all, field, whole(cost)) < 0 then call('HSET', all, field, 0) end
end
local function costOf(number) return call('HSTRLEN', log, 'b:' .. number) + ${LETTER_COST} end
local function remove(number)
  if not call('ZSCORE', letters, number) then return end
  local cost = costOf(number)
  local kind = call('ZREM', acknowledged, number) == 1 and 'acknowledged' or 'waiting'
  call('HINCRBY', log, kind, -cost)
  if kind == 'acknowledged' then addToTotal(kind, -cost) end
  addToTotal('cost', -cost)
  call('HDEL', log, 'b:' .. number, 'e:' .. number, 'a:' .. number)
  call('ZREM', letters, number)
  for _, index in ipairs({due, allAcknowledged}) do call('ZREM', index, number .. ':' .. user) end
end
-- An empty mailbox stays for a while, so that a write that is repeated is still known.
local function touch()
  local hasMembers = call('EXISTS', members)
  if hasMembers ~= amount(log, 'hasMembers') then
    evenIfFull(log)
    call('HSET', log, 'hasMembers', hasMembers)
  end
  -- The totals may still count letters that were lost.
  if call('EXISTS', due) == 0 and amount(all, 'cost') ~= 0 then
    evenIfFull(all)
    call('HSET', all, 'cost', 0, 'acknowledged', 0)
  end
  local longest = whole(${KEEP_MS} + math.max(0, amount(all, 'latest') - time))
  local keep = call('EXISTS', letters) > 0 and longest or
    hasMembers > 0 and ${KEEP_MS} or ${VALKEY_IDLE_MS}
  for at = 1, 5 do call('PEXPIRE', KEYS[at], keep) end
  for _, name in ipairs({due, all, allAcknowledged}) do call('PEXPIRE', name, longest) end
end
-- Takes a letter that the log has lost out of the indexes. Its size is gone too, so it counts as average.
local function forget(number)
  local name, isLost = number .. ':' .. user, true
  for _, index in ipairs({{allAcknowledged, 'acknowledged'}, {due, 'cost'}}) do
    local count = call('ZCARD', index[1])
    if call('ZREM', index[1], name) == 1 then
      addToTotal(index[2], 0 - math.ceil(amount(all, index[2]) / count))
      if index[1] ~= due then isLost = false elseif isLost then call('HINCRBY', all, 'lost', 1) end
    end
  end
end
local function isWhole()
  local first, firstAcknowledged = call('ZRANGE', letters, 0, 0)[1], call('ZRANGE', acknowledged, 0, 0)[1]
  local function isListed(number, index)
    return call('HGET', log, 'e:' .. number) and call('ZSCORE', index, number .. ':' .. user)
  end
  if first and not isListed(first, due) then return false end
  if firstAcknowledged and not (first and isListed(firstAcknowledged, allAcknowledged)) then return false end
  return (first or amount(log, 'waiting') == 0) and (firstAcknowledged or amount(log, 'acknowledged') == 0) and
    amount(log, 'hasMembers') <= call('EXISTS', members)
end
-- Does one step of emptying the indexes, or of filling them from the log. The caller has to come again.
local function rebuild()
  evenIfFull(log)
  local cursor = call('HGET', log, 'rebuilding') or 'start'
  if cursor == 'start' then
    for _, number in ipairs(call('ZRANGE', letters, 0, ${VALKEY_STEP})) do
      call('ZREM', letters, number)
      if not call('HGET', log, 'e:' .. number) then forget(number) end
    end
    if call('EXISTS', letters) == 0 then
      for _, member in ipairs(call('ZRANGE', members, 0, -1)) do
        if not call('HGET', log, 'j:' .. member) then call('ZREM', members, member) end
      end
      call('UNLINK', acknowledged)
      call('HSET', log, 'waiting', 0, 'acknowledged', 0)
      cursor = '0'
    end
  else
    -- A user who lacks this right has it all done in one step.
    local page = redis.pcall('HSCAN', log, cursor, 'COUNT', ${VALKEY_STEP})
    local fields = page[2] or call('HGETALL', log)
    cursor = page[1] or '0'
    for at = 1, #fields, 2 do
      local kind, name = string.match(fields[at], '^(.):(.*)')
      if kind == 'j' then call('ZADD', members, 'NX', 0, name) end
      if kind == 'e' and call('ZADD', letters, name, name) == 1 then
        local state = call('HGET', log, 'a:' .. name) and 'acknowledged' or 'waiting'
        call('HINCRBY', log, state, costOf(name))
        call('ZADD', due, 'NX', fields[at + 1], name .. ':' .. user)
        if state == 'acknowledged' then
          call('ZADD', acknowledged, name, name)
          call('ZADD', allAcknowledged, 'NX', time, name .. ':' .. user)
        end
      end
    end
    if cursor == '0' then cursor = nil end
  end
  if cursor then call('HSET', log, 'rebuilding', cursor)
  else
    call('HDEL', log, 'rebuilding')
    touch()
    call('PUBLISH', log, '')
  end
  return {ok = '${AGAIN}'}
end
${NOTICE_LOST_INDEX}
if call('HGET', log, 'rebuilding') or not isWhole() then return rebuild() end
`;

/** Takes the sender, its number for this write, the three limits, and each letter after its lifetime. */
export const POST = new Script(`${MAILBOX}
local latest, result = latestWrite(ARGV[2])
if latest >= tonumber(ARGV[3]) then return result end
local results, limit = {}, tonumber(ARGV[5])
local function keptFree(own)
  return math.min(${KEPT_FREE_FACTOR} * own, ${KEPT_FREE_SHARE} * limit) +
    (1 - call('EXISTS', members)) * ${ONLINE_MAIL_SHARE} * limit
end
for at = 7, #ARGV, 2 do
  local cost, waiting, fate = #ARGV[at + 1] + ${LETTER_COST}, amount(log, 'waiting'), 's'
  if waiting > 0 and waiting + cost > tonumber(ARGV[4]) then fate = 'm'
  elseif amount(all, 'cost') + ARGV[6] * call('ZCARD', due) + cost + keptFree(waiting) > limit then fate = 'a'
  else
    local number, expiresAt = tick(), whole(time + ARGV[at])
    call('HSET', log, 'b:' .. number, ARGV[at + 1], 'e:' .. number, expiresAt, 'waiting', waiting + cost)
    call('HINCRBY', all, 'cost', cost)
    if tonumber(expiresAt) > amount(all, 'latest') then call('HSET', all, 'latest', expiresAt) end
    call('ZADD', letters, number, number)
    call('ZADD', due, expiresAt, number .. ':' .. user)
  end
  results[#results + 1] = fate
end
result = table.concat(results)
if not string.find(result, 's') then return result end
rememberWrite(ARGV[2], ARGV[3], result)
touch()
call('PUBLISH', log, '')
return result
`);

export const JOIN = new Script(`${MAILBOX}
evenIfFull(log)
if call('ZADD', members, 'NX', 0, ARGV[2]) == 1 then call('HSET', log, 'j:' .. ARGV[2], tick()) end
touch()
`);

/** Takes a member, its cursor and the most bytes wanted. Returns the next cursor, and the letters. */
export const READ = new Script(`${MAILBOX}
local joinedAt, through, room = tonumber(call('HGET', log, 'j:' .. ARGV[2])), ARGV[3], tonumber(ARGV[4])
if not joinedAt then return false end
touch()
local found = {}
while room > 0 do
  local number = call('ZRANGEBYSCORE', letters, '(' .. through, '+inf', 'LIMIT', 0, 1)[1]
  if not number then break end
  local expiresAt, tick = unpack(call('HMGET', log, 'e:' .. number, 'a:' .. number))
  if (tonumber(expiresAt) or 0) > time and (not tick or tonumber(tick) > joinedAt) then
    found[#found + 1] = {number, call('HGET', log, 'b:' .. number)}
  end
  through, room = number, room - costOf(number)
end
return {through, found}
`);

/** Then come the three limits. A script ends with `trim`, which returns the next letter to evict. */
const TRIMMING = `${MAILBOX}
evenIfFull(log)
local function leave(member)
  call('ZREM', members, member)
  call('HDEL', log, 'j:' .. member)
end
local function trim()
  for step = 0, ${VALKEY_STEP} do
    if step == ${VALKEY_STEP} then return {ok = '${AGAIN}'} end
    local oldest, second = unpack(call('ZRANGE', acknowledged, 0, 1))
    if not oldest then break end
    local slowest, cursor = unpack(call('ZRANGE', members, 0, 0, 'WITHSCORES'))
    if not slowest or tonumber(oldest) <= tonumber(cursor) then remove(oldest)
    elseif not second or amount(log, 'acknowledged') <= tonumber(ARGV[2]) then break
    else leave(slowest) end
  end
  touch()
  local oldest, second = unpack(call('ZRANGE', allAcknowledged, 0, 1))
  local kept = amount(all, 'acknowledged') + ARGV[4] * call('ZCARD', allAcknowledged)
  return kept > ARGV[3] / 2 and second and oldest or false
end
`;

/** Takes how many of each of the four kinds of step there are, and the steps. */
export const UPDATE = new Script(`${TRIMMING}
local at = 8
local function take()
  at = at + 1
  return ARGV[at]
end
for _ = 1, ARGV[5] do remove(take()) end
for _ = 1, ARGV[6] do call('ZADD', members, 'XX', 'GT', take(), take()) end
for _ = 1, ARGV[7] do leave(take()) end
for _ = 1, ARGV[8] do
  local number = take()
  if call('ZSCORE', letters, number) and call('ZADD', acknowledged, number, number) == 1 then
    call('HSET', log, 'a:' .. number, tick())
    call('ZADD', allAcknowledged, time, number .. ':' .. user)
    call('HINCRBY', log, 'waiting', -costOf(number))
    for _, hash in ipairs({log, all}) do call('HINCRBY', hash, 'acknowledged', costOf(number)) end
  end
end
return trim()
`);

/** Takes an acknowledged letter's number. It drops the members that the letter is still owed to. */
export const EVICT = new Script(`${TRIMMING}
local number = ARGV[5]
local acknowledgedAt = amount(log, 'a:' .. number)
for _, member in ipairs(call('ZRANGEBYSCORE', members, '-inf', '(' .. number)) do
  if amount(log, 'j:' .. member) < acknowledgedAt then leave(member) end
end
remove(number)
forget(number)
return trim()
`);

/**
 * Returns how many letters were lost (-1 for their index), the time until the first letter is due,
 * and some that are due. One live server at a time gets any, so that they are reported in order.
 */
export const DUE = new Script(`
local all, due, leases, me, limit = ARGV[1], ARGV[2], ARGV[3], ARGV[4], now() + ARGV[5]
${NOTICE_LOST_INDEX}
if call('HDEL', all, 'lostIndex') == 1 then return {-1} end
local taker, takenUntil, lost = unpack(call('HMGET', all, 'taker', 'takenUntil', 'lost'))
lost = tonumber(lost) or 0
if lost > 0 then call('HDEL', all, 'lost') end
local first = tonumber(call('ZRANGE', due, 0, 0, 'WITHSCORES')[2])
if taker == me then call('HDEL', all, 'taker', 'takenUntil') end
if not first then return {lost} end
if first > limit then return {lost, first - limit} end
if taker and taker ~= me and tonumber(takenUntil) > limit and
  (tonumber(call('ZSCORE', leases, taker)) or 0) > now() then return {lost} end
evenIfFull(all)
local bound = string.format('%.0f', limit)
call('HSET', all, 'taker', me, 'takenUntil', string.format('%.0f', limit + ${MAIL_LEASE_MS}))
return {lost, 0, call('ZRANGEBYSCORE', due, '-inf', bound, 'LIMIT', 0, ${LOG_SWEEP_STEP})}
`);

export type Due = [lost: number, nextMs?: number, names?: Buffer[]];

/** Takes a letter's number and how far to look ahead. If the reply is lost, the letter comes due again. */
export const LEASE = new Script(`${MAILBOX}
local number, limit = ARGV[2], time + ARGV[3]
local name = number .. ':' .. user
local dueAt = tonumber(call('ZSCORE', due, name))
if not dueAt or dueAt > limit then return false end
evenIfFull(log)
-- A set that was lost and then added to looks whole, until one of the letters that it lacks is due.
local set = call('HGET', log, 'a:' .. number) and acknowledged or letters
if call('HGET', log, 'e:' .. number) and not call('ZSCORE', set, number) then return rebuild() end
if call('ZSCORE', acknowledged, number) then remove(number) end
local bytes = call('HGET', log, 'b:' .. number)
if bytes then call('ZADD', due, whole(limit + ${MAIL_LEASE_MS}), name) else forget(number) end
touch()
return bytes
`);

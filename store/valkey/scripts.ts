/**
 * What runs inside Valkey for keys and leases. After the prefix:
 *
 * - `{k:KEY}:state`, a hash: the owner, fencing number and version, and each record as `r:NAME`.
 * - `{k:KEY}:logs`, a set in byte order: each entry behind its log's name and its offset.
 * - `leases`, owners by deadline. One lease covers all of an owner's keys, listed in `owned:OWNER`.
 * - `free`, the keys that were released or whose owner's lease ran out, in byte order.
 * - `parked`, the same for keys that were let go of and that no server needs to adopt.
 * - `store`, a hash: the format, an ID that only a loss of data changes, and when Valkey was last seen running.
 *
 * Every script takes the prefix, the caller's ID and its lease time first. It touches no key that its
 * caller could not declare.
 */
import { VALKEY_EXPIRY_SLACK_MS, VALKEY_IDLE_MS, VALKEY_STEP } from "../../server_limits.ts";
import { Script } from "./script.ts";

export const FORMAT_VERSION = 1;
const INDEX_MS = 12 * VALKEY_IDLE_MS;

const LEASES = `
local prefix, me, lease = ARGV[1], ARGV[2], tonumber(ARGV[3])
local leases, free, store = prefix .. 'leases', prefix .. 'free', prefix .. 'store'
local parked = prefix .. 'parked'
local function owned(owner) return prefix .. 'owned:' .. owner end
-- The indexes go once no server has used the store for about a year.
local function keepIndexes()
  for _, name in ipairs({leases, free, parked, owned(me)}) do call('PEXPIRE', name, ${INDEX_MS}) end
end
local function live(owner)
  return owner and (tonumber(call('ZSCORE', leases, owner)) or 0) > now()
end
local function checkFormat(hash)
  local format = call('HGET', hash, 'format')
  if format and format ~= '${FORMAT_VERSION}' then
    return redis.error_reply('FORMAT of ' .. hash .. ' is version ' .. format ..
      ', and this release reads version ${FORMAT_VERSION} (upgrade Holdfast)')
  end
end
-- A silence from everyone may have been an outage, so the leases that were good before it restart.
local function pulse()
  evenIfFull(store)
  local time, last = now(), tonumber(call('HGET', store, 'seen'))
  if last and time - last > lease / 2 then
    for _, owner in ipairs(call('ZRANGEBYSCORE', leases, last, time + lease)) do
      call('ZADD', leases, time + lease, owner)
    end
  end
  call('HSET', store, 'seen', time, 'format', ${FORMAT_VERSION})
  call('PEXPIRE', store, ${VALKEY_IDLE_MS})
end
`;

/** Then come the key and how long to keep it, which is negative for no limit. */
const KEY = `${LEASES}
local state, logs, key, keep = KEYS[1], KEYS[2], ARGV[4], tonumber(ARGV[5])
local function expire(slack)
  for _, name in ipairs({state, logs}) do
    if keep < 0 then call('PERSIST', name) else call('PEXPIRE', name, keep + slack) end
  end
end
local function hold()
  evenIfFull(store)
  call('SADD', owned(me), key)
  call('ZREM', free, key)
  call('ZREM', parked, key)
  keepIndexes()
  expire(${VALKEY_EXPIRY_SLACK_MS})
end
local function evict(owner)
  -- That list is not declared, so its owner takes the key off it when it finds out.
  if owner then call('PUBLISH', owned(owner), key) end
end
local function wipe()
  call('UNLINK', state, logs)
  call('ZREM', free, key)
  call('ZREM', parked, key)
end
`;

/**
 * Then come the claim's fencing number and the last version that it knows to be committed. The rest
 * of the script runs only for the owner of a key that is whole.
 */
const OWNER = `${KEY}
local fence, known = tonumber(ARGV[6]), tonumber(ARGV[7])
local owner, current, version, entries, ousted, inherited = unpack(
  call('HMGET', state, 'owner', 'fence', 'version', 'entries', 'ousted', 'inherited'))
current, version = tonumber(current) or 0, tonumber(version)
local lost
if current > fence then
  -- The next owner may have taken over a key that had already been rolled back.
  lost = tonumber(ousted) == fence and tonumber(inherited) < known
  if not lost then
    if owner ~= me then call('SREM', owned(me), key) end
    return 'taken'
  end
else
  lost = current < fence or version < known or tonumber(entries) ~= call('ZCARD', logs)
end
if lost then
  wipe()
  call('SREM', owned(me), key)
  evict(owner)
  return 'data-lost'
end
if not owner then return 'taken' end
`;

/** Returns the lease's deadline before and after, and the store's ID. */
export const RENEW = new Script(`${LEASES}
local refusal = checkFormat(store)
if refusal then return refusal end
local before = tonumber(call('ZSCORE', leases, me)) or 0
pulse()
local deadline = now() + lease
call('ZADD', leases, deadline, me)
keepIndexes()
local id = call('HGET', store, 'id') or me .. string.format(':%.0f', deadline)
call('HSET', store, 'id', id)
return {before, deadline, id}
`);

export const PULSE = new Script(`${LEASES}
pulse()
`);

export const RESIGN = new Script(`${LEASES}
if call('EXISTS', owned(me)) == 1 then call('ZADD', leases, 0, me) else call('ZREM', leases, me) end
`);

/**
 * Frees some keys of the owner that it is given, if its lease has run out. Returns an owner to do next,
 * and whether any key is free.
 */
export const REAP = new Script(`${LEASES}
pulse()
local dead = ARGV[4]
if dead ~= '' and not live(dead) then
  for _, key in ipairs(call('SPOP', owned(dead), ${VALKEY_STEP})) do call('ZADD', free, 0, key) end
  if call('EXISTS', owned(dead)) == 0 then call('ZREM', leases, dead) end
  keepIndexes()
end
return {call('ZRANGEBYSCORE', leases, '-inf', now(), 'LIMIT', 0, 1)[1] or '', call('EXISTS', free)}
`);

/** Takes which set to look in, and a range of keys. Returns a page of them. */
export const LIST = new Script(`${LEASES}
return call('ZRANGEBYLEX', prefix .. ARGV[4], ARGV[5], ARGV[6], 'LIMIT', 0, ${VALKEY_STEP})
`);

/** Takes that set, and keys of it. Returns those with no owner. */
export const UNOWNED = new Script(`${LEASES}
local found = {}
for at = 5, #ARGV do
  local key = ARGV[at]
  local owner, records = unpack(call('HMGET', prefix .. '{k:' .. key .. '}:state', 'owner', 'records'))
  if (tonumber(records) or 0) == 0 then call('ZREM', prefix .. ARGV[4], key)
  elseif not live(owner) then found[#found + 1] = key
  -- A dead owner had it on its list. The live one confirms its claim, which takes it out of the set.
  else call('PUBLISH', owned(owner), key) end
end
return found
`);

/** Frees some parked keys. Returns 1 if there may be more. */
export const UNPARK = new Script(`${LEASES}
for _, key in ipairs(call('ZRANGE', parked, 0, ${VALKEY_STEP} - 1)) do
  call('ZREM', parked, key)
  call('ZADD', free, 0, key)
end
keepIndexes()
return call('EXISTS', parked)
`);

export const PEEK = new Script(`${LEASES}
return checkFormat(KEYS[1]) or call('HGET', KEYS[1], 'r:' .. ARGV[4])
`);

/** Takes a token that marks a repeat, and whether to take over. Returns the hash, or nothing. */
export const CLAIM = new Script(`${KEY}
local refusal = checkFormat(state)
if refusal then return refusal end
local token, owner, fence, entries = unpack(call('HMGET', state, 'token', 'owner', 'fence', 'entries'))
if token == ARGV[6] then return call('HGETALL', state) end
pulse()
if ARGV[7] == '0' and live(owner) then return false end
if (tonumber(entries) or 0) ~= call('ZCARD', logs) then wipe() end
if call('EXISTS', state) == 0 then
  call('HSET', state, 'format', ${FORMAT_VERSION}, 'version', 0, 'entries', 0, 'records', 0)
elseif owner then
  call('HSET', state, 'ousted', fence, 'inherited', call('HGET', state, 'version'))
end
evict(owner)
-- With the clock in it, the number still grows after the key was erased or rolled back.
local time = call('TIME')
fence = math.max((tonumber(fence) or 0) + 1, time[1] * 1000000 + time[2])
call('HSET', state, 'owner', me, 'token', ARGV[6], 'fence', string.format('%.0f', fence))
call('ZADD', leases, 'NX', now() + lease, me)
hold()
return call('HGETALL', state)
`);

export const CONFIRM = new Script(`${OWNER}
hold()
`);

/**
 * Takes the version to reach, how many of each of the four kinds of step there are, whether the commit
 * leads to space being freed, and the steps.
 */
export const COMMIT = new Script(`${OWNER}
if version >= tonumber(ARGV[8]) then return end
-- Only a commit that does nothing but grow is refused, or a full Valkey could never be drained.
if ARGV[11] == '0' or ARGV[12] ~= '0' or ARGV[13] == '1' then evenIfFull(store) end
local at, records = 13, 0
local function take()
  at = at + 1
  return ARGV[at]
end
for _ = 1, ARGV[9] do records = records + call('HSET', state, take(), take()) end
for _ = 1, ARGV[10] do records = records - call('HDEL', state, take()) end
for _ = 1, ARGV[11] do call('ZADD', logs, 0, take()) end
for _ = 1, ARGV[12] do call('ZREMRANGEBYLEX', logs, take(), take()) end
if records ~= 0 then call('HINCRBY', state, 'records', records) end
call('HSET', state, 'version', ARGV[8], 'entries', call('ZCARD', logs))
expire(${VALKEY_EXPIRY_SLACK_MS})
`);

/** Takes a range, the length of what comes before each entry's bytes, and the most bytes wanted. */
export const READ = new Script(`${OWNER}
local from, head, room, found, count = ARGV[8], tonumber(ARGV[10]), tonumber(ARGV[11]), {}, 1
while true do
  local page = call('ZRANGEBYLEX', logs, from, ARGV[9], 'LIMIT', 0, count)
  for _, entry in ipairs(page) do
    found[#found + 1] = entry
    room = room - (#entry - head)
    if room <= 0 then return found end
  end
  if #page < count then return found end
  from, count = '(' .. page[count], math.min(2 * count, 64)
end
`);

/** Takes the set that the key goes into. */
export const RELEASE = new Script(`${OWNER}
call('HDEL', state, 'owner')
call('SREM', owned(me), key)
if call('HGET', state, 'records') ~= '0' then call('ZADD', prefix .. ARGV[8], 0, key)
elseif entries == '0' and not ousted then wipe() end
keepIndexes()
expire(0)
`);

export const ERASE = new Script(`${OWNER}
wipe()
call('SREM', owned(me), key)
-- An ousted owner that wakes up should hear that the key was taken, not that it was lost.
if ousted then
  call('HSET', state, 'format', ${FORMAT_VERSION}, 'fence', ARGV[6], 'version', version,
    'entries', 0, 'records', 0, 'ousted', ousted, 'inherited', inherited)
  call('PEXPIRE', state, ${VALKEY_EXPIRY_SLACK_MS})
end
`);

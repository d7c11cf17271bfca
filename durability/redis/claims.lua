-- One atomic operation on one claim. The layout is stored data, in format 1.
--
-- KEYS[1] is the claim: a hash that Redis deletes once it no longer answers for its key.
--   format, state, token, fingerprint, reply, tenant, caller, operation, key
--   once        1 under AtMostOnce, else 0
--   window      in microseconds
--   claimed, settled, ends
--               microseconds since 1970; ends is the end of the lease, then of the window
-- KEYS[2] lists the claims of one client's key: a sorted set of identities, each
-- scored by the millisecond in which its claim is deleted.
--
-- ARGV is the operation's name, then its arguments. A client may send any of
-- claim, settle, release and renew twice, so a second copy must do no harm.

local FORMAT = '1'
local RUNNING, REPLIED, DONE, FAILED, UNKNOWN, LAPSED, EXPIRED = 1, 2, 3, 4, 5, 6, 7 -- dedup.State
local APPLIED, REFUSED, BUSY = 1, 2, 3 -- dedup.Verdict

local claim, index = KEYS[1], KEYS[2]
local identity = string.sub(claim, -64)
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]

local format, stored, owner, once, window, ends =
  unpack(redis.call('HMGET', claim, 'format', 'state', 'token', 'once', 'window', 'ends'))
if format and format ~= FORMAT then
  return redis.error_reply('FORMAT this claim is in format ' .. format .. ', which is newer than this build\'s ' .. FORMAT .. ': upgrade Gulo')
end
stored, window, ends = tonumber(stored), tonumber(window), tonumber(ends)

-- state is what the claim says at this moment, or nil if there is none.
local state = stored
if stored and now >= ends then
  if stored ~= RUNNING then
    state = EXPIRED
  elseif once ~= '1' then
    state = LAPSED
  else
    ends = ends + window
    state = now < ends and UNKNOWN or EXPIRED
  end
end

-- Lua would print a large number with an exponent.
local function digits(number) return string.format('%.0f', number) end

local function expireIndex()
  local last = redis.call('ZRANGE', index, -1, -1, 'WITHSCORES')[2]
  if last then redis.call('PEXPIREAT', index, digits(last)) end
end

local function keepUntil(moment)
  local millisecond = digits(math.ceil(moment / 1000))
  redis.call('PEXPIREAT', claim, millisecond)
  redis.call('ZADD', index, millisecond, identity)
  expireIndex()
end

-- A full server refuses a script only at its first write, and never refuses this
-- one. So work in hand prunes first and can finish, while a new claim prunes last.
local function pruneIndex()
  redis.call('ZREMRANGEBYSCORE', index, '-inf', '(' .. digits(math.floor(now / 1000)))
end

local function finish(final, reply)
  pruneIndex()
  redis.call('HSET', claim, 'state', final, 'reply', reply, 'settled', digits(now), 'ends', digits(now + window))
  keepUntil(now + window)
  return { APPLIED }
end

local function delete()
  redis.call('ZREM', index, identity)
  redis.call('DEL', claim)
  expireIndex()
  return { APPLIED }
end

-- A replica may lag, so it must not say who owns a claim. Only a write, even one
-- that changes nothing, makes it answer READONLY instead.
local function onPrimary(verdict)
  redis.call('ZREM', index, '')
  return { verdict }
end

local operations = {}

function operations.claim(token, lease, newWindow, newOnce, fingerprint, tenant, caller, operation, key, largestReply)
  if state and state ~= LAPSED and state ~= EXPIRED then
    if state == RUNNING and owner == token then return onPrimary(APPLIED) end
    local firstFingerprint, reply = unpack(redis.call('HMGET', claim, 'fingerprint', 'reply'))
    if reply and #reply > tonumber(largestReply) then return { BUSY, 0, '', '', #reply } end
    return { REFUSED, state, firstFingerprint, reply }
  end
  redis.call('ZCARD', index) -- nothing rolls back, so a key of the wrong type must fail before any write
  redis.call('HSET', claim, 'format', FORMAT, 'state', RUNNING, 'token', token, 'once', newOnce, 'window', newWindow,
    'claimed', digits(now), 'settled', 0, 'ends', digits(now + lease), 'fingerprint', fingerprint, 'reply', '',
    'tenant', tenant, 'caller', caller, 'operation', operation, 'key', key)
  pruneIndex()
  keepUntil(now + lease + newWindow)
  return { APPLIED }
end

function operations.settle(token, final, reply)
  if owner ~= token then return onPrimary(REFUSED) end
  if stored ~= RUNNING then return onPrimary(APPLIED) end
  return finish(final, reply)
end

function operations.release(token)
  if owner ~= token or stored ~= RUNNING then return onPrimary(REFUSED) end
  return delete()
end

function operations.renew(token, lease)
  if owner ~= token or stored ~= RUNNING then return onPrimary(REFUSED) end
  pruneIndex()
  redis.call('HSET', claim, 'ends', digits(now + lease))
  keepUntil(now + lease + window)
  return { APPLIED }
end

function operations.forceRelease()
  if not state then return onPrimary(REFUSED) end
  return delete()
end

function operations.forceSettle()
  if state ~= UNKNOWN and state ~= LAPSED then return onPrimary(REFUSED) end
  local verdict = finish(DONE, '')
  redis.call('HSET', claim, 'token', '') -- its former owner did not settle it
  return verdict
end

function operations.describe()
  if not state then return {} end
  local failure = state == FAILED and redis.call('HGET', claim, 'reply') or ''
  return { state, failure, digits(ends), unpack(redis.call('HMGET', claim, 'claimed', 'settled', 'tenant', 'caller', 'operation', 'key', 'fingerprint')) }
end

-- erase returns whether it erased the claim's reply, and whether the claim is still running.
function operations.erase(tenant, caller, dryRun, erasedFailure)
  local itsTenant, itsCaller = unpack(redis.call('HMGET', claim, 'tenant', 'caller'))
  if itsTenant ~= tenant or (caller ~= '' and itsCaller ~= caller) then return {} end
  if state == RUNNING then return { 0, 1 } end
  local reply = redis.call('HGET', claim, 'reply')
  if (stored ~= REPLIED and stored ~= FAILED) or reply == '' or reply == erasedFailure then return {} end
  if dryRun ~= '1' then
    pruneIndex()
    if stored == FAILED then redis.call('HSET', claim, 'reply', erasedFailure) else redis.call('HSET', claim, 'state', DONE, 'reply', '') end
  end
  return { 1 }
end

return operations[ARGV[1]](unpack(ARGV, 2))

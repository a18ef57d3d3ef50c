-- Returns the function that runs any operation. A failure is a Lua error.

local byte, format, match, sub = string.byte, string.format, string.match, string.sub
local max, min, tonumber = math.max, math.min, tonumber
if not micros then readClock() end
issued = issued or (markKey and tonumber(values[1]))
local now = math.floor(micros / 1000)
local slotted = ARGV[#ARGV] == 'slotted'
local stateKey = KEYS[1]

-- raiseMark makes later grants of the group have numbers above number.
local function raiseMark(number)
  if number > LAST_NUMBER then error('WRONGTYPE mark', 0) end
  issued = max(issued or 0, number)
  newMark = format('%016d', issued)
end

-- group returns the group's state, after it has looked for signs of lost data.
-- With asIs it does not look, and so writes nothing.
local state
local function group(asIs)
  state = state or (function()
    --- @include state.lua
  end)()
  if not asIs and not state.checked then state.check() end
  return state
end

-- listens reports whether a waiter's client is subscribed to its lane on this
-- server. PUBLISH's count would come too late: the message of a whole TTL may
-- reach, through another server, a client that this one does not count.
local function listens(key, id)
  local lane = key .. ':' .. sub(id, 1, CLIENT_LEN)
  local count = slotted and redis.pcall('PUBSUB', 'SHARDNUMSUB', lane)[2]
  count = count or redis.pcall('PUBSUB', 'NUMSUB', lane)[2]
  return count and count > 0
end

-- send publishes to a ticket's lane or inbox, and returns how many got it. It
-- uses pcall, since an ACL may deny channels and waiters then poll.
local function send(key, id, toLane, message)
  local sharded = slotted and byte(id, FLAGS_AT) >= BEATS_BYTE
  local channel = toLane and key .. ':' or match(key, sharded and '^[^}]*}' or '^[^{]*') .. 'client:'
  channel = channel .. sub(id, 1, CLIENT_LEN)
  local count = sharded and redis.pcall('SPUBLISH', channel, message)
  if type(count) ~= 'number' then count = redis.pcall('PUBLISH', channel, message) end
  return type(count) == 'number' and count or 0
end

-- silentFor returns the time at which a waiter will have been silent for span.
-- One named lately is alive, so a moving queue never reads the group's state.
local function silentFor(id, r, span, asIs)
  local expiry = tonumber(sub(r, EXPIRY_AT, EXPIRY_END))
  if expiry < ASLEEP then return expiry end -- its client renews it
  local named = expiry - ASLEEP
  if now - named <= LATELY then return named + span end
  if not markKey then return now + span end
  return group(asIs).silentFor(id, named, span)
end

-- keyExpiry returns when a lock's hash, which now ends at ends, should end. lasts
-- is its holders' last expiry. Waiters sleep, so the key must outlive the time at
-- which they are due by long enough for a beat to find it.
local function keyExpiry(ends, lasts, waitersDue)
  local needs = max(lasts, waitersDue and waitersDue + WAITERS_SLACK or now) + 1
  if needs <= ends and needs >= ends - WAITERS_SLACK - 2 * KEY_SLACK then return ends end
  return needs + KEY_SLACK
end

-- list puts a lock into a band of the state, under a letter, or with no time takes it out.
local function list(band, letter, key, time)
  if not time then return call('ZREM', stateKey, letter .. key) end
  call('ZADD', stateKey, format('%d', band + time), letter .. key)
end

-- unfold returns a lone holder's string as a ticket of a hash, and its expiry.
local function unfold(key, lone)
  local since = match(lone, '^%d+[xspv] %d+ %d+ %S+ (%d+) %S+ %d+ %d+ %d+ ', LONE_NUMBER_AT)
  -- PTTL may count from later than now does. A fresh TIME after it errs late.
  local left, time = call('PTTL', key), call('TIME')
  if not since or left < 0 then error('WRONGTYPE lock', 0) end
  local number = sub(lone, LONE_NUMBER_AT, LONE_NUMBER_END)
  if #since ~= SINCE_LEN then since = sub(number, 1, SINCE_LEN) end
  local expiry = time[1] * 1000 + math.ceil(time[2] / 1000) + left
  local body = format('%013d', expiry) .. number .. '0' .. since .. NO_TTL
  return NONE .. NONE .. body .. sub(lone, LONE_REQUEST_AT), expiry
end

-- replaceLone stores a hash's fields in place of a lone holder's string, which lasts until expiry.
local function replaceLone(key, lone, expiry, fields)
  call('DEL', key)
  local written = redis.pcall('HSET', key, unpack(fields))
  if type(written) == 'table' then -- an ACL that denies it must not cost the holder its lock
    call('SET', key, lone, 'PX', format('%d', expiry - now + 1))
    error(written.err, 0)
  end
end

--- @include rank.lua
--- @include hot.lua

local onLock
return function(key, lone, kind, op, ms, text)
  if markKey and values[1] and not issued then error('WRONGTYPE mark', 0) end
  local reply
  if kind == 'beat' or kind == 'admit' or kind == 'probe' then
    if not markKey then error('MIGRATING', 0) end
    reply = group(kind ~= 'beat')[kind](op, ms, text)
  else
    reply = calm and markKey and onHotKey(key, lone, kind, op, ms, text)
  end
  if not reply then
    onLock = onLock or (function()
      --- @include queue.lua
      --- @include grant.lua
      --- @include ops.lua
      --- @include lock.lua
    end)()
    reply = onLock(key, lone, kind, op, ms, text)
  end
  if state and state.alone == 1 and kind ~= 'inspect' then
    if kind ~= 'settle' then return {MORE, reply} end
    state.alone = 0
    state.save()
    return {FLUSHED}
  end
  return reply
end

-- Runs a batch of operations. Each is safe to run twice; store/op.go says what
-- they mean. script.go replaces the names in capitals and the @include lines.
--
-- KEYS: the group's state and mark, then one key for each operation. While a slot
--       migrates, one lock's key comes alone; nothing is granted without the mark.
-- ARGV: one argument for each operation. Before the first, and wherever they
--       change, come three more: the kind, milliseconds, and a text; see args.go.
--       Where slots are enforced, 'slotted' comes last.
-- Reply: one value for each operation: an error; a new grant's number, or its digits; 0 for
--       done; or {status, ...} as reply.go lists.
--
-- A lock with one holder and no waiter is a string that expires with the holder.
-- This file handles that case alone. Redis builds a script's functions anew at
-- each call, so the rest is wrapped in functions that run only when it is needed.

local call, KEYS, ARGV = redis.call, KEYS, ARGV
local markKey = KEYS[2]
-- micros is read once, so that every operation of a batch sees one time. issued
-- is the highest number so far. newMark is its digits, if they must be stored.
local micros, issued, newMark

-- One acquire alone reads the mark and raises it to the time in one command, and
-- keeps its number as text. Anything unusual puts the mark back and goes on below.
local taken
if markKey and not KEYS[4] and (ARGV[1] == 'acquire' or ARGV[1] == 'try') and #ARGV[4] == TICKET_LEN then
  local time = call('TIME')
  local digits = time[1] .. (#time[2] == 6 and time[2] or string.format('%06d', time[2] + 0))
  local old = redis.pcall('SET', markKey, digits, 'KEEPTTL', 'GET') -- an error, of length 0, on Redis 6.0
  if old and #old == MARK_LEN and #digits == MARK_LEN and old < digits and not string.find(old, '%D') then
    local set = redis.pcall('SET', KEYS[3], ARGV[4] .. digits .. ARGV[3], 'NX', 'PX', ARGV[2])
    if set and set.ok then return {digits} end
    taken = true
  elseif not old then
    call('DEL', markKey)
  elseif type(old) == 'string' then
    call('SET', markKey, old, 'KEEPTTL')
  end
  micros = time[1] * 1000000 + time[2]
end

local function readClock()
  local time = call('TIME')
  micros = time[1] * 1000000 + time[2]
end

-- The mark and the locks. MGET, unlike GET, gives false for a hash.
local values = call('MGET', unpack(KEYS, markKey and 2 or 1))

-- One space after the mark says that the group may be paused. Two say that it is
-- not, but that the server can evict, so that the state must list every lock.
local markLen = not markKey and MARK_LEN or values[1] and #values[1]
local evicts = markLen == MARK_LEN + 2
local calm = markLen == MARK_LEN or evicts

local replies, general = {0}, nil
local seen = KEYS[4] and {} -- the keys of a batch whose values are out of date
local freed = seen and {} -- keys to delete, all in one command
local skipped, a = markKey and 2 or 0, 0
local kind, ms, text
for i = skipped + 1, #KEYS do
  a = a + 1
  if #ARGV[a] < TICKET_LEN then
    kind, ms = ARGV[a], ARGV[a + 1]
    text = ARGV[a + 2]
    a = a + 3
  end
  local key, op = KEYS[i], ARGV[a]
  local lone, reply = values[markKey and i - 1 or 1], nil
  if seen then
    if seen[key] then
      if freed[1] then call('DEL', unpack(freed)) end
      freed = {}
      lone = call('MGET', key)[1]
    end
    seen[key] = true
  end

  if calm and lone then
    -- The string starts with the ticket and its number, and so does a plain operation.
    local own = string.find(lone, op, 1, true) == 1
    if own and kind == 'release' and ms == '0' then
      if seen then freed[#freed + 1] = key else call('DEL', key) end
      if evicts then call('ZREM', KEYS[1], 'l' .. key) end
      reply = 0
    elseif own and kind == 'renew' then
      local left = math.max(call('PTTL', key), tonumber(ms), 1)
      call('PEXPIRE', key, string.format('%d', left))
      if evicts then
        if not micros then readClock() end
        call('ZADD', KEYS[1], string.format('%d', LIVE + math.floor(micros / 1000) + left), 'l' .. key)
      end
      reply = {HELD, tonumber(string.sub(lone, LONE_NUMBER_AT, LONE_NUMBER_END)), left}
    end
  elseif calm and markKey and not taken and #op == TICKET_LEN and (kind == 'acquire' or kind == 'try') then
    if not micros then readClock() end
    issued = issued or tonumber(values[1])
    if issued and issued < LAST_NUMBER then
      local number = issued < micros and micros or issued + 1
      local digits = string.format('%016d', number) -- Lua's own conversion would drop some
      local set = redis.pcall('SET', key, op .. digits .. text, 'NX', 'PX', ms)
      reply = set and set.ok and number
      -- The key may have been missing because it was evicted, with or without the state.
      if reply and evicts and not (redis.pcall('ZRANGEBYSCORE', KEYS[1], '0', '0')[1] and
          call('ZADD', KEYS[1], 'NX', string.format('%d', LIVE + math.floor(micros / 1000) + ms), 'l' .. key) == 1) then
        call('DEL', key)
        reply = nil
      end
      if reply then issued, newMark = number, digits end
    end
  end

  if not reply then
    general = general or (function()
      --- @include general.lua
    end)()
    local ok
    ok, reply = pcall(general, key, lone, kind, op, tonumber(ms), text)
    if not ok then reply = {err = type(reply) == 'table' and reply.err or tostring(reply)} end
  end
  replies[i - skipped] = reply
end
if seen and freed[1] then call('DEL', unpack(freed)) end
-- This fails only on a server too full for the write that needed the number.
if newMark then redis.pcall('SET', markKey, newMark .. (not calm and ' ' or evicts and '  ' or '')) end
return replies

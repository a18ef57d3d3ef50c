-- Runs a batch of operations. Each is safe to run twice; store/op.go says what
-- they mean.
--
-- KEYS: the fence mark, then one lock key for each operation. While a slot
--       migrates, one lock key comes alone; nothing is granted without the mark.
-- ARGV: a ticket id for each operation. Before the first, and wherever they
--       change, come three more: the kind, milliseconds, and a request
--       (record.go) or the number that the caller knows. For evict the last is
--       "<number> <reason>"; for follow (an acquire with an After), that ticket
--       and the request.
-- Reply: one value for each operation: an error; a new grant's number; 0 for
--       done; or {status, ...} as ops.lua lists.
--
-- A lock with one holder and no waiter is a string that expires with the holder.
-- This file handles that case alone. Redis builds a script's functions anew at
-- each call, so the other files are put in at GENERAL, where they cost nothing
-- until an operation needs them.

local call = redis.call
local mark = KEYS[2] and KEYS[1]
-- micros is read once, so that every operation of a batch sees one time.
local micros, issued

-- nextNumber returns a new grant's number, also as 16 digits: Lua's own
-- conversion would drop some. If the mark cannot be written, as on a full server,
-- it returns nil and the error.
local function nextNumber()
  if issued then
    issued = issued + 1
    return issued, string.format('%016d', issued)
  end
  if not micros then
    local t = call('TIME')
    micros = t[1] * 1000000 + t[2]
  end
  local digits = string.format('%016d', micros)
  local old = redis.pcall('SET', mark, digits, 'GET')
  if type(old) == 'table' then return nil, old end
  issued = tonumber(old) or 0
  if issued >= micros then return nextNumber() end
  issued = micros
  return issued, digits
end

local replies, a, kind, ms, arg, general = {0}, 0
for i = 1, mark and #KEYS - 1 or 1 do
  a = a + 1
  if #ARGV[a] ~= TICKET_LEN then kind, ms, arg, a = ARGV[a], ARGV[a + 1], ARGV[a + 2], a + 3 end
  local key, id, reply = KEYS[mark and i + 1 or 1], ARGV[a]

  if mark and (kind == 'acquire' or kind == 'try') then
    local number, digits = nextNumber()
    local set = number and redis.pcall('SET', key, id .. digits .. arg, 'NX', 'PX', ms)
    reply = set and set.ok and number
  end
  if not reply then
    -- MGET, unlike GET, gives nil for a hash.
    local lone = call('MGET', key)[1]
    local own = lone and string.sub(lone, LONE_ID) == id
    if own and kind == 'release' and ms == '0' then
      call('DEL', key)
      reply = 0
    elseif own and kind == 'renew' then
      local left = math.max(call('PTTL', key), tonumber(ms), 1)
      call('PEXPIRE', key, string.format('%d', left))
      reply = {HELD, tonumber(string.sub(lone, LONE_NUMBER)), left, 1}
    else
      general = general or (function() GENERAL end)()
      local ok
      ok, reply = pcall(general, key, lone, kind, id, tonumber(ms), arg)
      if not ok then reply = {err = type(reply) == 'table' and reply.err or tostring(reply)} end
    end
  end
  replies[i] = reply
end
if issued and issued ~= micros then call('SET', mark, string.format('%d', issued)) end
return replies

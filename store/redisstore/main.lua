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
-- A lock with one holder and no waiter is a string that expires with the
-- holder. This file handles that case alone, and builds
-- the general code only when an operation needs it.

local call, format = redis.call, string.format
local mark = KEYS[2] and KEYS[1]
local micros, issued, marked

-- Read once, so that every operation of a batch sees one time.
local function clock()
  if not micros then
    local t = call('TIME')
    micros = t[1] * 1000000 + t[2]
  end
  return micros
end

-- Integers are formatted with %d throughout: Lua's own conversion drops digits.
local function nextNumber()
  if issued then
    issued = issued + 1
    return issued
  end
  marked = clock()
  local old = tonumber(call('SET', mark, format('%d', marked), 'GET')) or 0
  issued = old < marked and marked or old + 1
  return issued
end

local general

local function run(key, kind, id, ms, arg)
  if not mark then
    -- Refused before any write, since a script that fails is not rolled back.
    if kind == 'try' or kind == 'seize' or kind == 'upgrade' then error('TRYAGAIN the slot of this lock is migrating', 0) end
  elseif (kind == 'acquire' or kind == 'try') and (issued or call('EXISTS', key) == 0) then
    -- Only a batch's first number costs a command, so only that one is worth a look.
    local number = nextNumber()
    if call('SET', key, id .. format('%016d', number) .. arg, 'NX', 'PX', ms) then return number end
  end
  -- MGET, unlike GET, gives nil for a hash.
  local lone = call('MGET', key)[1]
  if lone and string.sub(lone, LONE_ID) == id then
    if kind == 'release' and ms == '0' then
      call('DEL', key)
      return 0
    elseif kind == 'renew' then
      local left = math.max(call('PTTL', key), tonumber(ms), 1)
      call('PEXPIRE', key, format('%d', left))
      return {HELD, tonumber(string.sub(lone, LONE_NUMBER)), left, 1}
    end
  end
  general = general or build(call, format, mark, clock, nextNumber)
  return general(key, lone, kind, id, tonumber(ms), arg)
end

local replies, a, kind, ms, arg = {}, 0
for i = mark and 2 or 1, #KEYS do
  a = a + 1
  if #ARGV[a] ~= TICKET_LEN then kind, ms, arg, a = ARGV[a], ARGV[a + 1], ARGV[a + 2], a + 3 end
  local ok, reply = pcall(run, KEYS[i], kind, ARGV[a], ms, arg)
  if not ok then reply = {err = type(reply) == 'table' and reply.err or tostring(reply)} end
  replies[#replies + 1] = reply
end
if issued and issued ~= marked then call('SET', mark, format('%d', issued)) end
return replies

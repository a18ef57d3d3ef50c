-- Runs a batch of operations. Each is safe to run twice; store/op.go says what
-- they mean. script.go replaces the names in capitals and the @include lines.
--
-- KEYS: the group's mark and state, then one key for each operation. While a slot
--       migrates, one lock's key comes alone; nothing is granted without the mark.
-- ARGV: 'slotted' or '', then one argument for each operation. Before the first,
--       and wherever they change, come three more: the kind, milliseconds, and a
--       text. args.go describes them.
-- Reply: one value for each operation: an error; a new grant's number; 0 for
--       done; or {status, ...} as reply.go lists.
--
-- A lock with one holder and no waiter is a string that expires with the holder.
-- This file handles that case alone. Redis builds a script's functions anew at
-- each call, so the rest is wrapped in functions that run only when it is needed.

local call, format, tonumber = redis.call, string.format, tonumber
local values = call('MGET', unpack(KEYS)) -- MGET, unlike GET, gives false for a hash
local markKey = KEYS[2] and KEYS[1]
-- calm says that the group's state has nothing to add to an operation. During a
-- pause, and on a server that can evict, a space after the mark says otherwise.
local calm = not markKey or (values[1] and #values[1] == MARK_LEN)
-- micros is read once, so that every operation of a batch sees one time. issued
-- is the highest number so far. newMark is its digits, if they must be stored.
local micros, issued, newMark

local function readClock()
  local time = call('TIME')
  micros = time[1] * 1000000 + time[2]
  issued = markKey and tonumber(values[1])
end

local function buildGeneral()
  --- @include general.lua
end

local replies, general = {0}, nil
local seen = KEYS[4] and {} -- the keys of a batch whose values are out of date
local freed -- keys to delete, all in one command
local skipped, a = markKey and 2 or 0, 1
local kind, ms, text
for i = skipped + 1, #KEYS do
  a = a + 1
  if #ARGV[a] < TICKET_LEN then
    kind, ms = ARGV[a], ARGV[a + 1]
    text = ARGV[a + 2]
    a = a + 3
  end
  local key, op = KEYS[i], ARGV[a]
  local lone, reply = values[i], nil
  if seen then
    if seen[key] then
      if freed then call('DEL', unpack(freed)) end
      freed = nil
      lone = call('MGET', key)[1]
    end
    seen[key] = true
  end

  if calm and lone then
    -- The string starts with the ticket and its number, and so does a plain operation.
    local own = string.find(lone, op, 1, true) == 1
    if own and kind == 'release' and ms == '0' then
      if freed then freed[#freed + 1] = key else freed = {key} end
      reply = 0
    elseif own and kind == 'renew' then
      local left = math.max(call('PTTL', key), tonumber(ms), 1)
      call('PEXPIRE', key, format('%d', left))
      reply = {HELD, tonumber(string.sub(lone, LONE_NUMBER_AT, LONE_NUMBER_END)), left}
    end
  elseif calm and markKey and #op == TICKET_LEN and (kind == 'acquire' or kind == 'try') then
    if not micros then readClock() end
    if issued and issued < LAST_NUMBER then
      local number = issued < micros and micros or issued + 1
      local digits = format('%016d', number) -- Lua's own conversion would drop some
      local set = redis.pcall('SET', key, op .. digits .. text, 'NX', 'PX', ms)
      if set and set.ok then
        issued, newMark = number, digits
        reply = number
      end
    end
  end

  if not reply then
    general = general or buildGeneral()
    local ok
    ok, reply = pcall(general, key, lone, kind, op, tonumber(ms), text)
    if not ok then reply = {err = type(reply) == 'table' and reply.err or tostring(reply)} end
  end
  replies[i - skipped] = reply
end
if freed then call('DEL', unpack(freed)) end
-- This fails only on a server too full for the write that needed the number.
if newMark then redis.pcall('SET', markKey, calm and newMark or newMark .. ' ') end
return replies

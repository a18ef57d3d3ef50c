-- A lock with several tickets is one hash, so that it migrates and expires
-- whole. It holds a doubly linked list, holders first, which makes a hand-over
-- and a cancel cost the same at any length:
--
--   '#'   <head:26><first:26><tail:26><mode:1><due:13><ends:13><used> <size> <permits>
--   <id>  <prev:26><next:26><expiry:13><number:16><kept:1><since:13><ttl:12><request>
--
-- first is the first waiter. used is the holders' weight, and due is no later
-- than their earliest expiry. ends is the key's own expiry. size is that of the
-- live permit tickets, of which there are permits. Times are in milliseconds.
-- Fields have fixed widths because cutting a string is much cheaper than
-- matching it, and this code is most of the server's work on a hot key.
--
-- An operation changes the variables below and its tickets; save writes them back.

local match, sub, tonumber = string.match, string.sub, tonumber
local NONE, NEVER = '--------------------------', 9999999999999
local now = math.floor(clock() / 1000)

local key, lone
local head, first, tail, mode, due, ends, used, size, permits
-- latest, if known, is no earlier than the holders' last expiry.
local latest
-- tickets has those read so far by id, and the changed ones also as a list.
local tickets, changed, dropped, mail

local function newTicket(id, prev, next, expiry, number, kept, request, times)
  local m, weight, of, owner = match(request, '^(.) (%d+) (%d+) (%S+)')
  local t = {id = id, prev = prev, next = next, expiry = expiry, number = number, kept = kept, times = times,
    request = request, mode = m, weight = tonumber(weight), size = tonumber(of), owner = owner ~= '-' and owner,
    dirty = false}
  tickets[id] = t
  return t
end

local function parse(id, r)
  return newTicket(id, sub(r, 1, 26), sub(r, 27, 52), tonumber(sub(r, 53, 65)), tonumber(sub(r, 66, 81)),
    sub(r, 82, 82) == '1', sub(r, 108), sub(r, 83, 107))
end

local function get(id)
  if id ~= NONE then return tickets[id] or parse(id, call('HGET', key, id)) end
end

local function touch(t)
  changed = true
  if not t.dirty then t.dirty, tickets[#tickets + 1] = true, t end
end

-- link puts t into the list between its prev and next.
local function link(t)
  local prev, next = get(t.prev), get(t.next)
  if prev then prev.next = t.id; touch(prev) else head = t.id end
  if next then next.prev = t.id; touch(next) else tail = t.id end
  if t.size > 0 then size, permits = t.size, permits + 1 end
  touch(t)
end

local function unlink(t)
  local prev, next = get(t.prev), get(t.next)
  if prev then prev.next = t.next; touch(prev) else head = t.next end
  if next then next.prev = t.prev; touch(next) else tail = t.prev end
  if first == t.id then first = t.next end
  if t.size > 0 then permits = permits - 1 end
  changed = true
end

local function drop(t)
  unlink(t)
  tickets[t.id] = nil
  if dropped then dropped[#dropped + 1] = t.id else dropped = {t.id} end
end

local function publish(channel, message)
  if mail then mail[#mail + 1] = {channel, message} else mail = {{channel, message}} end
end

-- load reads the lock, and with it the ticket id, if that exists.
local function load(id)
  tickets, changed, dropped, mail, latest = {}, false, nil, nil, nil
  local fields = not lone and call('HMGET', key, '#', id)
  local h = fields and fields[1]
  if h then
    head, first, tail, mode = sub(h, 1, 26), sub(h, 27, 52), sub(h, 53, 78), sub(h, 79, 79)
    used, size, permits = match(h, '(%d+) (%d+) (%d+)', 106)
    due, ends, used, size, permits = tonumber(sub(h, 80, 92)), tonumber(sub(h, 93, 105)), used + 0, size + 0, permits + 0
    return fields[2] and parse(id, fields[2])
  end
  head, first, tail, mode, due, ends, used, size, permits = NONE, NONE, NONE, 'x', NEVER, 0, 0, 0, 0
  if lone then
    -- PTTL may count from later than now does. A fresh TIME after it errs late.
    local left, time = call('PTTL', key), call('TIME')
    local t = newTicket(sub(lone, 1, 26), NONE, NONE, time[1] * 1000 + math.ceil(time[2] / 1000) + left,
      tonumber(sub(lone, 27, 42)), false, sub(lone, 43), format('%025d', 0))
    link(t)
    mode, used, due, changed = t.mode, t.weight, t.expiry, false
    return tickets[id]
  end
end

-- unpack takes only a few thousand values.
local function callInParts(command, values)
  for i = 1, #values, 1000 do
    call(command, key, unpack(values, i, math.min(i + 999, #values)))
  end
end

local function save()
  if changed and (lone or head == NONE) then
    call('DEL', key)
  elseif dropped then
    callInParts('HDEL', dropped)
  end
  if changed and head ~= NONE then
    local fields, n, old = {'#', '', nil, nil, nil, nil}, 2, ends
    -- A long hold that has ended no longer keeps the key.
    if latest then ends = math.min(ends, math.max(latest, first == NONE and 0 or now + WAIT_TTL) + KEY_SLACK) end
    for i = 1, #tickets do
      local t = tickets[i]
      if tickets[t.id] == t then
        fields[n + 1], fields[n + 2], n = t.id,
          t.prev .. t.next .. format('%013d%016d%d', t.expiry, t.number, t.kept and 1 or 0) .. t.times .. t.request, n + 2
        if t.expiry >= ends then ends = t.expiry + KEY_SLACK end
      end
    end
    fields[2] = head .. first .. tail .. mode .. format('%013d%013d%d %d %d', due, ends, used, size, permits)
    callInParts('HSET', fields)
    if ends ~= old then call('PEXPIRE', key, format('%d', ends - now)) end
  end
  -- Last, and with pcall: an ACL may deny channels, and waiters then poll.
  for i = 1, mail and #mail or 0 do redis.pcall('PUBLISH', mail[i][1], mail[i][2]) end
end

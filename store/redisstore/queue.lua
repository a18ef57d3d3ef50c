-- A lock with several tickets is one hash, so that it migrates and expires
-- whole. It holds a doubly linked list, holders first, which makes a hand-over
-- and a cancel cost the same at any length:
--
--   '#'   "<mode> <used> <due> <head> <first> <tail> <size> <permits> <ends>"
--   <id>  "<prev> <next> <expiry> <number> <since> <ttl> <kept> <request>"
--
-- used is the holders' weight, and due is no later than their earliest expiry.
-- first is the first waiter. size is that of the live permit tickets, of which
-- there are permits. ends is the key's own expiry. Times are in milliseconds.
--
-- An operation changes L and the tickets in memory; save writes them back.

local match, sub, tonumber = string.match, string.sub, tonumber
local NONE, NEVER = '-', 99999999999999
local now = math.floor(clock() / 1000)
local L

local function newTicket(id, request, expiry, number, since, ttl)
  local mode, weight, size, owner = match(request, '^(.) (%d+) (%d+) (%S+)')
  local t = {id = id, prev = NONE, next = NONE, request = request, mode = mode, weight = tonumber(weight),
    size = tonumber(size), owner = owner, expiry = expiry, number = number, since = since, ttl = ttl, kept = '0'}
  L.tickets[id] = t
  return t
end

local function parse(id, record)
  local prev, next, expiry, number, since, ttl, kept, at = match(record, '^(%S+) (%S+) (%d+) (%d+) (%d+) (%d+) (.) ()')
  local t = newTicket(id, sub(record, at), tonumber(expiry), tonumber(number), since, ttl)
  t.prev, t.next, t.kept = prev, next, kept
  return t
end

local function get(id)
  if id == NONE then return nil end
  return L.tickets[id] or parse(id, call('HGET', L.key, id))
end

local function touch(t)
  L.dirty[t.id] = t
  L.changed = true
end

local function link(t, prev, next)
  t.prev, t.next = prev, next
  touch(t)
  if prev == NONE then L.head = t.id else get(prev).next = t.id; touch(get(prev)) end
  if next == NONE then L.tail = t.id else get(next).prev = t.id; touch(get(next)) end
  if t.size > 0 then L.size, L.permits = t.size, L.permits + 1 end
end

local function unlink(t)
  local prev, next = get(t.prev), get(t.next)
  if prev then prev.next = t.next; touch(prev) else L.head = t.next end
  if next then next.prev = t.prev; touch(next) else L.tail = t.prev end
  if L.first == t.id then L.first = t.next end
  if t.size > 0 then L.permits = L.permits - 1 end
  L.changed = true
end

local function drop(t)
  unlink(t)
  L.tickets[t.id], L.dirty[t.id] = nil, nil
  L.dropped[#L.dropped + 1] = t.id
end

local function holders()
  local list, id = {}, L.head
  while id ~= L.first do
    list[#list + 1] = get(id)
    id = list[#list].next
  end
  return list
end

local function publish(channel, message)
  L.mail[#L.mail + 1] = {channel, message}
end

-- load reads the lock at key, and with it the ticket id, if that exists.
local function load(key, lone, id)
  L = {key = key, lone = lone, tickets = {}, dirty = {}, dropped = {}, mail = {},
    mode = NONE, used = 0, due = NEVER, head = NONE, first = NONE, tail = NONE, size = 0, permits = 0, ends = 0}
  if lone then
    -- PTTL may count from later than now does. A fresh TIME after it errs late.
    local left, time = call('PTTL', key), call('TIME')
    local number, at = match(lone, '(%d+) ()', 27)
    local t = newTicket(sub(lone, 1, 26), sub(lone, at), time[1] * 1000 + math.ceil(time[2] / 1000) + left, tonumber(number), '0', '0')
    link(t, NONE, NONE)
    L.mode, L.used, L.due, L.changed = t.mode, t.weight, t.expiry, false
    return
  end
  local fields = call('HMGET', key, '#', id)
  if not fields[1] then return end
  local used, due, size, permits, ends
  L.mode, used, due, L.head, L.first, L.tail, size, permits, ends =
    match(fields[1], '^(.) (%d+) (%d+) (%S+) (%S+) (%S+) (%d+) (%d+) (%d+)')
  L.used, L.due, L.size, L.permits, L.ends = tonumber(used), tonumber(due), tonumber(size), tonumber(permits), tonumber(ends)
  if fields[2] then parse(id, fields[2]) end
end

-- unpack takes only a few thousand values.
local function callInParts(command, values)
  for i = 1, #values, 1000 do
    call(command, L.key, unpack(values, i, math.min(i + 999, #values)))
  end
end

local function save()
  if L.changed and (L.lone or L.head == NONE) then
    call('DEL', L.key)
  else
    callInParts('HDEL', L.dropped)
  end
  if L.changed and L.head ~= NONE then
    local fields, ends = {'#', ''}, L.ends
    -- When the holders' last expiry is known, a long hold that has ended no
    -- longer keeps the key.
    if L.latest then ends = math.min(ends, math.max(L.latest, L.first == NONE and 0 or now + WAIT_TTL) + KEY_SLACK) end
    for id, t in pairs(L.dirty) do
      fields[#fields + 1] = id
      fields[#fields + 1] = format('%s %s %d %d %s %s %s ', t.prev, t.next, t.expiry, t.number, t.since, t.ttl, t.kept) .. t.request
      if t.expiry >= ends then ends = t.expiry + KEY_SLACK end
    end
    fields[2] = format('%s %d %d %s %s %s %d %d %d', L.mode, L.used, L.due, L.head, L.first, L.tail, L.size, L.permits, ends)
    callInParts('HSET', fields)
    if ends ~= L.ends then call('PEXPIRE', L.key, format('%d', ends - now)) end
  end
  -- Last, and with pcall: an ACL may deny channels, and waiters then poll.
  for _, m in ipairs(L.mail) do redis.pcall('PUBLISH', m[1], m[2]) end
end

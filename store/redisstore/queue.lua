-- A lock with several tickets is one hash, so that it migrates and expires
-- whole. Its tickets are a doubly linked list, holders first, which makes a
-- hand-over and a cancel cost the same at any length. record.go has the fields
-- of the header '#' and of a ticket, and script.go puts their places, and the
-- other names in capitals, into this text. A field's name, such as EXPIRY, stands
-- for two arguments: its first and last byte.
--
-- Tickets stay strings, cut and spliced in place: this code is most of the
-- server's work on a hot key, and tables would more than double it. A ticket's
-- string r is stale once a neighbour has been linked or dropped.

local format, match, sub, tonumber = string.format, string.match, string.sub, tonumber
if not micros then
  local t = call('TIME')
  micros = t[1] * 1000000 + t[2]
end
local now = math.floor(micros / 1000)

-- The lock in hand. first is its first waiter. used is its holders' weight, and
-- due is no later than their earliest expiry. size is that of its permit
-- tickets, of which there are permits. ends is its key's expiry.
local key, head, first, tail, mode, due, ends, used, size, permits

local function get(id) return call('HGET', key, id) end

local function set(id, r, from, to, text)
  r = sub(r, 1, from - 1) .. text .. sub(r, to + 1)
  call('HSET', key, id, r)
  return r
end

local function setExpiry(id, r, expiry)
  if expiry >= ends then ends = expiry + KEY_SLACK end
  return set(id, r, EXPIRY, format('%013d', expiry))
end

-- shape returns a ticket's mode, weight, size, and its owner or false.
local function shape(r)
  local m, weight, of, owner = match(r, '(.) (%d+) (%d+) (%S+)', REQUEST_AT)
  return m, tonumber(weight), tonumber(of), owner ~= '-' and owner
end

-- link adds a new ticket between its prev and next.
local function link(id, r, expiry, of)
  local prev, next = sub(r, PREV), sub(r, NEXT)
  if prev == NONE then head = id else set(prev, get(prev), NEXT, id) end
  if next == NONE then tail = id else set(next, get(next), PREV, id) end
  call('HSET', key, id, r)
  if expiry >= ends then ends = expiry + KEY_SLACK end
  if of > 0 then size, permits = of, permits + 1 end
end

-- The head's prev is never read, which spares a release one write.
local function drop(id, r)
  call('HDEL', key, id)
  local prev, next = id == head and NONE or sub(r, PREV), sub(r, NEXT)
  if prev == NONE then head = next else set(prev, get(prev), NEXT, next) end
  if next == NONE then tail = prev elseif prev ~= NONE then set(next, get(next), PREV, prev) end
  if first == id then first = next end
  if permits > 0 and sub(r, MODE) == 'p' then permits = permits - 1 end
end

local function grantNumber()
  local number, digits = nextNumber()
  return number and digits or error(digits, 0)
end

local function fits(m, weight, of)
  return used == 0 or (mode == m and m ~= 'x' and (of == 0 or used + weight <= of))
end

-- promote is the one grant rule. It serves waiters in order, and stops at the
-- first that does not fit: letting a smaller request past would starve large
-- ones. The caller's own ticket gets its grant in the reply, the others in a
-- message; with pcall, since an ACL may deny channels and waiters then poll.
local function promote(caller)
  while mark and first ~= NONE do
    local id, r = first, get(first)
    local expiry, m, weight, of = tonumber(sub(r, EXPIRY)), shape(r)
    if expiry <= now then
      drop(id, r)
    elseif fits(m, weight, of) then
      expiry = math.min(expiry, now + sub(r, TTL))
      local grant = format('%013d', expiry) .. grantNumber()
      set(id, r, GRANT, grant)
      first, mode, used, due = sub(r, NEXT), m, used + weight, math.min(due, expiry)
      if id ~= caller then redis.pcall('PUBLISH', key .. ':' .. sub(id, CLIENT), 'g' .. id .. grant) end
      if m == 'x' then return end
    else
      return
    end
  end
end

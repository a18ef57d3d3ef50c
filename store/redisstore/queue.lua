-- A lock with several tickets is one hash, so that it migrates and expires whole.
-- Its tickets are a doubly linked list, holders first, which makes a hand-over and
-- a cancel cost the same at any length. record.go has the fields of a ticket.
--
-- Tickets stay strings, cut and spliced in place: this code is most of the
-- server's work on a hot key, and tables would more than double it. A ticket's
-- string r is stale once a neighbour has been linked or unlinked.

-- The lock in hand. Nothing is written until its operation has succeeded.
local key
local hashed -- whether the key is a hash
local folds -- whether a lone holder's string can say all that there is
local changed -- the fields to write, or false to delete
local me, mine -- the id that the operation names, and its ticket as stored

-- The header; see docs/redis-format.md.
local head, first, tail -- first is the first waiter
local mode, used, due -- the holders' mode and weight, and a time no later than their expiries
local size, permits -- the size of the tickets stored as permits, and how many they are
local holding, waiting -- how many tickets do each
local keen -- how many holders want to hear of waiters
local mix -- see tally.lua
local cursor -- where the search for expired holders has got to, or ''

local lasts -- a time no earlier than the holders' expiries
local unsettled -- whether the grant rule has work left

-- A call does a bounded amount of work, counted in tickets read. An operation
-- stops when spent reaches limit, and the client asks for the rest.
local spent, limit = 0, 0

local function get(id)
  local r = changed[id]
  if r ~= nil then return r end
  if id == me then return mine end
  return hashed and call('HGET', key, id)
end

local function set(id, r, from, to, text)
  r = sub(r, 1, from - 1) .. text .. sub(r, to + 1)
  changed[id] = r
  return r
end

-- shape returns a ticket's mode, weight, size, and its owner or false.
local function shape(r)
  local m, weight, of, owner = match(r, '^(.) (%d+) (%d+) (%S+)', REQUEST_AT)
  if of == '0' then return m, weight == '1' and 1 or tonumber(weight), 0, owner ~= '-' and owner end
  return 'p', tonumber(weight), tonumber(of), owner ~= '-' and owner
end

-- link adds a waiter ahead of the waiter next, or last if that is NONE. body is
-- the ticket from its expiry to its TTL.
local function link(id, next, body, request)
  if byte(request, 1) == PERMITS_BYTE then
    local of = tonumber(match(request, '^. %d+ (%d+)'))
    if permits == 0 or of == size then
      size, permits = of, permits + 1
    else
      -- Format 1 has one size a lock. A script that knows no more takes a ticket of
      -- another size for exclusive, and so passes nobody's limit.
      request = 'x' .. sub(request, 2)
    end
  end
  local prev = tail
  if next == NONE then
    tail = id
  else
    local r = get(next)
    prev = next == head and NONE or sub(r, PREV_AT, PREV_END)
    set(next, r, PREV_AT, PREV_END, id)
  end
  if prev == NONE then head = id else set(prev, get(prev), NEXT_AT, NEXT_END, id) end
  if first == next then first = id end
  waiting = waiting + 1
  changed[id] = prev .. next .. body .. request
  return changed[id]
end

-- The lazy parts: tally.lua, holders.lua and recall.lua.
local tally, rare, recall

-- remove takes a holder or a waiter out.
local function remove(id, r)
  if sub(r, NUMBER_AT, NUMBER_END) == WAITING then
    waiting = waiting - 1
  else
    local _, weight, _, owner = shape(r)
    local plain = mix == '-' or (mix == '?' and byte(r, KEPT_AT) == ZERO_BYTE and (mode ~= 'x' or used == weight))
    if owner or not plain then tally().remove(id, r) else used = used - weight end
    holding = holding - 1
    if keen > 0 and isKeen(id) then keen = keen - 1 end
    if used == 0 then
      holding, keen = 0, 0
      due, lasts = NEVER, 0
      cursor = ''
    end
  end
  -- The head's prev is never read, which spares a release one write.
  local prev = id == head and NONE or sub(r, PREV_AT, PREV_END)
  local next = sub(r, NEXT_AT, NEXT_END)
  if prev == NONE then head = next else set(prev, get(prev), NEXT_AT, NEXT_END, next) end
  if next == NONE then
    tail = prev
  elseif prev ~= NONE then
    set(next, get(next), PREV_AT, PREV_END, prev)
  end
  if first == id then first = next end
  if permits > 0 and byte(r, REQUEST_AT) == PERMITS_BYTE then permits = permits - 1 end
  changed[id] = false
  spent = spent + 2
end

-- hold makes the first waiter a holder until expiry, with a new number unless one is given.
local function hold(r, expiry, number)
  if not number then
    raiseMark(max(micros, issued + 1))
    number = newMark
  end
  local id = first
  r = set(id, r, EXPIRY_AT, NUMBER_END, format('%013d', expiry) .. number)
  local m, weight, _, owner = shape(r)
  if owner or #mix > 1 or byte(r, REQUEST_AT) ~= byte(m, 1) or (used > 0 and mode ~= m) then
    tally().add(id, r)
  else
    mode, used = m, used + weight
  end
  first = sub(r, NEXT_AT, NEXT_END)
  holding, waiting = holding + 1, waiting - 1
  if isKeen(id) then keen = keen + 1 end
  due, lasts = min(due, expiry), max(lasts, expiry)
  spent = spent + 4
  return r
end

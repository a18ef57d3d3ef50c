-- The operations on a lock in its general form. Replies:
--   {HELD, number, ms left, depth}
--   {QUEUED, now, ms until it should ask again, a holder's trace}
--   {BUSY}, {GONE}, {WRONG_SIZE, live size}, {WRONG_MODE}, 0 for done
--   {DONE, now, ms left of a string, the string or the hash's fields} for inspect

local function held(t)
  local depth, other = 1, t.owner ~= NONE and get(t.next)
  -- A holder that joins goes to the front, so those before it in time follow it.
  while other and other.number > 0 do
    if other.number == t.number then depth = depth + 1 end
    other = get(other.next)
  end
  return {HELD, t.number, t.expiry - now, depth}
end

local function extend(t, ms)
  t.expiry = math.max(t.expiry, now + ms)
  touch(t)
  if L.head == t.id and t.next == L.first then L.due = t.expiry end
end

-- enter makes t, which is not in the list, a holder ahead of the queue.
local function enter(t, number, ms)
  t.number, t.expiry = number, now + ms
  link(t, NONE, L.head)
  recount()
  return held(t)
end

-- stay keeps a ticket alive and says where it stands.
local function stay(t, ms, traced)
  if t.number == 0 then
    local hold = holdOf(t)
    if hold and hold.mode == t.mode and hold.weight == t.weight then
      unlink(t)
      return enter(t, hold.number, math.max(ms, 1))
    end
  else
    extend(t, ms)
    return held(t)
  end
  -- Only the first waiter watches the holders. The others watch that waiter, so
  -- an expiry wakes no herd.
  local wake = L.first == t.id and L.due or get(L.first).expiry
  if not mark then wake = now + 50 end
  local trace = traced and L.used > 0 and match(get(L.head).request, '^. %d+ %d+ %S+ %d+ (%x+)')
  return {QUEUED, now, wake - now, trace or ''}
end

local function acquire(kind, id, ms, request)
  local t = newTicket(id, request, now + WAIT_TTL, 0, format('%d', now), format('%d', ms))
  if kind == 'seize' then
    local number = nextNumber()
    local host, label, at = match(request, '^. %d+ %d+ %S+ %d+ %S+ %d+ (%d+) (%d+) ()')
    for _, h in ipairs(holders()) do
      if h.kept == '0' then drop(h); revoke(h, 'e', sub(request, at + host, at + host + label - 1)) end
    end
    return enter(t, number, ms)
  end
  if t.size > 0 and L.permits > 0 and t.size ~= L.size then return {WRONG_SIZE, L.size} end
  local hold = holdOf(t)
  if hold then
    if hold.mode ~= t.mode or hold.weight ~= t.weight then return {WRONG_MODE} end
    return enter(t, hold.number, ms)
  end
  local free = L.first == NONE and fits(t)
  if kind == 'try' then
    if not free then return {BUSY} end
    if not mark then nextNumber() end -- fails, and says why
  end
  link(t, L.tail, NONE)
  if L.first == NONE then L.first = id end
  if free and mark then
    t.expiry = now + ms
    promote(id)
  end
  return stay(t, ms, match(request, '^. %d+ %d+ %S+ %d+ %x'))
end

-- keep leaves a released holder in place for ms. It loses its owner, so that
-- nobody can join it.
local function keep(t, ms)
  t.kept, t.owner, t.expiry = '1', NONE, now + ms
  t.request = string.gsub(t.request, '^(. %d+ %d+ )%S+', '%1-', 1)
  touch(t)
end

local function release(kind, t, ms)
  if t.number == 0 then
    drop(t)
  elseif t.kept == '1' then
    return 0
  elseif kind == 'release' and ms == 0 and t.owner == NONE then
    dropHolder(t)
  else
    local marks = ms > 0 and t.mode == 'x'
    for _, h in ipairs(holders()) do
      if h == t then
        keep(h, ms)
      elseif h.number ~= t.number then
        if marks and h.kept == '1' then drop(h) end
      elseif kind == 'disown' and h.kept == '0' then
        keep(h, math.floor(h.number / 1000) + match(h.request, '^. %d+ %d+ %S+ (%d+)') - now)
        revoke(h, 'd', '')
      end
    end
    recount() -- drops those kept for no time
  end
  return 0
end

local function setMode(t, mode)
  t.mode, t.request = mode, mode .. sub(t.request, 2)
  touch(t)
  recount()
  return held(t)
end

local function evict(arg)
  local reply, number, at = {GONE}, match(arg, '^(%d+) ()')
  for _, h in ipairs(holders()) do
    if h.number == tonumber(number) then
      drop(h)
      revoke(h, 'e', sub(arg, at))
      reply = 0
    end
  end
  if reply == 0 then recount() end
  return reply
end

local function apply(kind, id, ms, arg)
  local t = L.tickets[id]
  if kind == 'evict' then return evict(arg) end
  if kind == 'release' or kind == 'disown' then return t and release(kind, t, ms) or {GONE} end
  if not t and (kind == 'acquire' or kind == 'try' or kind == 'seize') then return acquire(kind, id, ms, arg) end
  if not t or t.kept == '1' then
    -- The holders may have vanished with this waiter. Have them look.
    if arg == '0' then publish(channel('doubt'), L.key) end
    return {GONE}
  end
  if kind == 'downgrade' or kind == 'upgrade' then
    if t.number == 0 then return {GONE} end
    local current = t.number == tonumber(arg)
    if kind == 'downgrade' then return current and setMode(t, 's') or held(t) end
    if t.mode == 'x' and t.number > tonumber(arg) then return setMode(t, 'x') end
    if not current or L.head ~= id or t.next ~= L.first then return {BUSY} end
    t.number = nextNumber()
    return setMode(t, 'x')
  end
  return stay(t, ms)
end

return function(key, lone, kind, id, ms, arg)
  if kind == 'inspect' then
    return lone and {DONE, now, call('PTTL', key), lone} or {DONE, now, 0, call('HGETALL', key)}
  end
  load(key, lone, id)
  local own = L.tickets[id]
  -- A full server lets a script go on once it has written anything, and a
  -- ticket that exists must be able to stay and to leave.
  if own or kind == 'evict' then
    if lone then call('PEXPIRE', key, format('%d', L.due - now + 1)) else call('HDEL', key, NONE) end
  end
  if own and own.number == 0 then
    own.expiry = now + WAIT_TTL
    touch(own)
  end
  local first, due = L.first, L.due
  if due <= now then recount() end
  -- A release that is about to promote anyway need not read the queue twice.
  if not (own and own.number > 0 and L.tickets[id] and kind == 'release') then promote(id) end
  local reply = apply(kind, id, ms, arg)
  if kind ~= 'acquire' and kind ~= 'renew' then promote(id) end
  warn(id, first, due)
  save()
  return reply
end

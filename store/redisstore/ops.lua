-- The operations on a lock in its general form. Replies:
--   {HELD, number, ms left, depth}
--   {QUEUED, now, ms until it should ask again, a holder's trace}
--   {BUSY}, {GONE}, {WRONG_SIZE, live size}, {WRONG_MODE}, 0 for done
--   {DONE, now, ms left of a string, the string or the hash's fields} for inspect

local TRACE = '^. %d+ %d+ %S+ %d+ (%x+)'

local function held(t)
  local depth, other = 1, t.owner and get(t.next)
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
  if head == t.id and t.next == first then due = t.expiry end
end

-- enter makes t, which is not in the list, a holder ahead of the queue.
local function enter(t, number, ms)
  t.number, t.expiry, t.prev, t.next = number, now + ms, NONE, head
  link(t)
  recount()
  return held(t)
end

-- stay keeps a ticket alive and says where it stands.
local function stay(t, ms, new)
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
  local wake = first == t.id and due or new and now or get(first).expiry
  if not mark then wake = now + 50 end
  local trace = new and used > 0 and match(t.request, TRACE) and match(get(head).request, TRACE)
  return {QUEUED, now, wake - now, trace or ''}
end

local function acquire(kind, id, ms, request)
  local t = newTicket(id, tail, NONE, now + WAIT_TTL, 0, false, request, format('%013d%012d', now, ms))
  if kind == 'seize' then
    local number = nextNumber()
    local host, label, at = match(request, '^. %d+ %d+ %S+ %d+ %S+ %d+ (%d+) (%d+) ()')
    for _, h in ipairs(holders()) do
      if not h.kept then drop(h); revoke(h, 'e', sub(request, at + host, at + host + label - 1)) end
    end
    return enter(t, number, ms)
  end
  if t.size > 0 and permits > 0 and t.size ~= size then return {WRONG_SIZE, size} end
  local hold = holdOf(t)
  if hold then
    if hold.mode ~= t.mode or hold.weight ~= t.weight then return {WRONG_MODE} end
    return enter(t, hold.number, ms)
  end
  local free = first == NONE and fits(t)
  if kind == 'try' then
    if not free then return {BUSY} end
    if not mark then nextNumber() end -- fails, and says why
  end
  link(t)
  if first == NONE then first = id end
  if free and mark then
    t.expiry = now + ms
    promote(id)
  end
  return stay(t, ms, true)
end

-- keep leaves a released holder in place for ms. It loses its owner, so that
-- nobody can join it.
local function keep(t, ms)
  t.kept, t.owner, t.expiry = true, false, now + ms
  t.request = string.gsub(t.request, '^(. %d+ %d+ )%S+', '%1-', 1)
  touch(t)
end

local function release(kind, t, ms)
  if t.number == 0 then
    drop(t)
  elseif t.kept then
    return 0
  elseif kind == 'release' and ms == 0 and not t.owner then
    dropHolder(t)
  else
    local marks = ms > 0 and t.mode == 'x'
    for _, h in ipairs(holders()) do
      if h == t then
        keep(h, ms)
      elseif h.number ~= t.number then
        if marks and h.kept then drop(h) end
      elseif kind == 'disown' and not h.kept then
        keep(h, math.floor(h.number / 1000) + match(h.request, '^. %d+ %d+ %S+ (%d+)') - now)
        revoke(h, 'd', '')
      end
    end
    recount() -- drops those kept for no time
  end
  return 0
end

local function setMode(t, to)
  t.mode, t.request = to, to .. sub(t.request, 2)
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
  local t = tickets[id]
  if kind == 'evict' then return evict(arg) end
  if kind == 'release' or kind == 'disown' then return t and release(kind, t, ms) or {GONE} end
  if not t and (kind == 'acquire' or kind == 'try' or kind == 'seize') then return acquire(kind, id, ms, arg) end
  if not t or t.kept then
    -- The holders may have vanished with this waiter. Have them look.
    if arg == '0' then publish(channel('doubt'), key) end
    return {GONE}
  end
  if kind == 'downgrade' or kind == 'upgrade' then
    if t.number == 0 then return {GONE} end
    local current = t.number == tonumber(arg)
    if kind == 'downgrade' then return current and setMode(t, 's') or held(t) end
    if t.mode == 'x' and t.number > tonumber(arg) then return setMode(t, 'x') end
    if not current or head ~= id or t.next ~= first then return {BUSY} end
    t.number = nextNumber()
    return setMode(t, 'x')
  end
  return stay(t, ms)
end

return function(atKey, asString, kind, id, ms, arg)
  key, lone = atKey, asString
  if kind == 'inspect' then
    return lone and {DONE, now, call('PTTL', key), lone} or {DONE, now, 0, call('HGETALL', key)}
  end
  local own = load(id)
  -- A full server lets a script go on once it has written anything, and a
  -- ticket that exists must be able to stay and to leave.
  if own or kind == 'evict' then
    if lone then call('PEXPIRE', key, format('%d', due - now + 1)) else call('HDEL', key, '') end
  end
  if own and own.number == 0 then
    own.expiry = now + WAIT_TTL
    touch(own)
  end
  local oldFirst, oldDue = first, due
  if due <= now then recount() end
  -- Under an exclusive holder nobody fits, and only a waiter's own renewal needs
  -- the dead ahead of it dropped.
  if used == 0 or mode ~= 'x' or kind == 'renew' then promote(id) end
  local reply = apply(kind, id, ms, arg)
  if kind ~= 'acquire' and kind ~= 'renew' then promote(id) end
  warn(id, oldFirst, oldDue)
  save()
  return reply
end

-- The operations on a lock in its general form. Replies:
--   {HELD, number, ms left, depth}
--   {QUEUED, now, ms until it should ask again, a holder's trace}
--   {BUSY}, {GONE}, {WRONG_SIZE, live size}, {WRONG_MODE}, 0 for done
--   {DONE, now, ms left of a string, the string or the hash's fields} for inspect

-- rare returns the operations of holders.lua, which it builds at their first use.
local built
local function rare()
  built = built or (function() HOLDERS end)()
  return built
end

-- stay keeps a ticket alive and says where it stands.
local function stay(id, r, ms)
  local owner = select(4, shape(r))
  if owner and sub(r, NUMBER) == WAITING and rare().join(id, r, ms, true) then
    promote(id) -- it may have stood in the way
    r = get(id)
  end
  if sub(r, NUMBER) == WAITING then
    -- Only the first waiter watches the holders. The others watch that waiter, so
    -- an expiry wakes no herd.
    local wake = first == id and due or tonumber(sub(get(first), EXPIRY))
    return {QUEUED, now, mark and wake - now or MIGRATION_RETRY}
  end
  local expiry = math.max(tonumber(sub(r, EXPIRY)), now + ms)
  setExpiry(id, r, expiry) -- a write even if it is the same, for WAIT to cover
  if head == id and sub(r, NEXT) == first then due = expiry end
  return {HELD, tonumber(sub(r, NUMBER)), expiry - now, owner and rare().depth(id, r) or 1}
end

local function acquire(kind, id, ms, request)
  local prev, next = tail, NONE
  if kind == 'follow' then
    local leader = sub(request, LEADER)
    local l = get(leader)
    request = sub(request, FOLLOWER_AT)
    if l and sub(l, NUMBER) == WAITING then
      prev, next = leader, sub(l, NEXT)
    elseif l and first ~= NONE then
      prev, next = sub(get(first), PREV), first
    end
  end
  local r = format('%s%s%013d%s0%013d%012d', prev, next, now + WAIT_TTL, WAITING, now, ms) .. request
  if kind == 'seize' then return stay(id, rare().seize(id, r, ms), ms) end
  local m, weight, of, owner = shape(r)
  if of > 0 and permits > 0 and of ~= size then return {WRONG_SIZE, size} end
  if owner then
    local joined = rare().join(id, r, ms)
    if joined ~= nil then return joined and stay(id, joined, ms) or {WRONG_MODE} end
  end
  local free = first == next and fits(m, weight, of)
  if kind == 'try' and not free then return {BUSY} end
  link(id, r, now + WAIT_TTL, of)
  if first == next then first = id end
  if free then
    promote(id)
    return stay(id, get(id), ms)
  end
  local trace = '^. %d+ %d+ %S+ %d+ (%x+)'
  trace = used > 0 and match(request, trace) and match(sub(get(head), REQUEST_AT), trace)
  return {QUEUED, now, first == id and due - now or 0, trace or nil}
end

local function release(kind, id, r, ms)
  local _, weight, _, owner = shape(r)
  if sub(r, NUMBER) == WAITING then
    drop(id, r)
  elseif sub(r, KEPT) == '1' then
    return 0
  elseif ms > 0 or owner or (mode == 'x' and used > weight) then
    -- It may share its weight with its owner's other holders, or have seized the
    -- lock beside kept holds.
    rare().release(id, r, ms, kind == 'disown')
  else
    drop(id, r)
    used = used - weight
    if used == 0 then due, ends = NEVER, math.min(ends, now + WAIT_TTL + KEY_SLACK) end
  end
  return 0
end

local function apply(kind, id, r, ms, arg)
  if kind == 'release' or kind == 'disown' then return r and release(kind, id, r, ms) or {GONE} end
  if kind == 'evict' then return rare().evict(arg) and 0 or {GONE} end
  if not r and (kind == 'acquire' or kind == 'try' or kind == 'follow' or kind == 'seize') then
    return acquire(kind, id, ms, arg)
  end
  if not r or sub(r, KEPT) == '1' then
    if arg == '0' then rare().doubt() end
    return {GONE}
  end
  if kind == 'downgrade' or kind == 'upgrade' then
    if sub(r, NUMBER) == WAITING then return {GONE} end
    r = rare().convert(id, r, kind, tonumber(arg))
    return r and stay(id, r, 0) or {BUSY}
  end
  return stay(id, r, ms)
end

return function(atKey, lone, kind, id, ms, arg)
  key = atKey
  -- Refused before any write, since a script that fails is not rolled back.
  if not mark and (kind == 'try' or kind == 'seize' or kind == 'upgrade') then
    error('TRYAGAIN the slot of this lock is migrating', 0)
  end
  if kind == 'inspect' then
    return lone and {DONE, now, call('PTTL', key), lone} or {DONE, now, 0, call('HGETALL', key)}
  end

  local fields = not lone and call('HMGET', key, '#', id)
  local header, r, oldEnds = fields and fields[1], fields and fields[2], 0
  if header then
    head, first, tail, mode = sub(header, HEAD), sub(header, FIRST), sub(header, TAIL), sub(header, HOLDERS_MODE)
    due, oldEnds, used, size, permits = match(header, '(%d+) (%d+) (%d+) (%d+) (%d+)', COUNTS_AT)
    due, oldEnds, used, size, permits = due + 0, oldEnds + 0, used + 0, size + 0, permits + 0
    ends = oldEnds
  else
    head, first, tail, mode, due, ends, used, size, permits = NONE, NONE, NONE, 'x', NEVER, 0, 0, 0, 0
    if lone then
      rare().unfold(lone)
      r = get(id)
    end
  end
  local oldFirst, oldDue, leaving = first, due, kind == 'release' and ms == 0

  -- A full server lets a script go on once it has written anything, and a ticket
  -- that exists must be able to stay and to leave. A release starts with an HDEL anyway.
  if (r and not leaving) or kind == 'evict' then call('HDEL', key, '') end
  if r and not leaving and sub(r, NUMBER) == WAITING then r = setExpiry(id, r, now + WAIT_TTL) end
  -- Under a live exclusive holder nobody fits, and only a waiter that asks again
  -- needs the dead ahead of it dropped.
  if due <= now then
    rare().recount()
    promote(id)
    r = r and get(id)
  elseif not leaving and (used == 0 or mode ~= 'x' or kind == 'renew') then
    promote(id)
    r = r and get(id)
  end
  local reply = apply(kind, id, r, ms, arg)
  if kind ~= 'acquire' and kind ~= 'renew' then promote(id) end

  if head == NONE then
    call('DEL', key)
    return reply
  end
  local saved = format('%s%s%s%s%d %d %d %d %d', head, first, tail, mode, due, ends, used, size, permits)
  if saved ~= header then call('HSET', key, '#', saved) end
  if ends ~= oldEnds then call('PEXPIRE', key, format('%d', ends - now)) end
  -- Tell the first waiter of an expiry that comes before its heartbeat would find it.
  if due < now + 2 * HEARTBEAT and first ~= NONE and first ~= id and (first ~= oldFirst or due < oldDue) then
    redis.pcall('PUBLISH', key .. ':' .. sub(first, CLIENT), format('w%s%013d%s', first, due, WAITING))
  end
  return reply
end

-- Who holds the lock: the one grant rule, and the notices that follow from it.

local function lane(id) return key .. ':' .. sub(id, 1, 16) end
local function channel(name) return match(key, '^[^{]*') .. name end

local function holders()
  local list, id = {}, head
  while id ~= first do
    list[#list + 1] = get(id)
    id = list[#list].next
  end
  return list
end

local function fits(t)
  return used == 0 or (mode == t.mode and t.mode ~= 'x' and (t.size == 0 or used + t.weight <= t.size))
end

-- recount drops the expired holders and sums up the rest. It reads every
-- holder, so the usual grant and release do their own sums instead.
local function recount()
  local counted = {}
  used, due, latest, changed = 0, NEVER, now, true
  for _, t in ipairs(holders()) do
    if t.expiry <= now then
      drop(t)
    else
      if used == 0 then mode = t.mode elseif mode ~= t.mode then mode = 'x' end
      if not counted[t.number] then used = used + t.weight end
      counted[t.number], due, latest = true, math.min(due, t.expiry), math.max(latest, t.expiry)
    end
  end
end

local function dropHolder(t)
  drop(t)
  -- Only a holder with an owner shares its weight, and only one that seized the
  -- lock is exclusive beside others.
  if t.owner or (mode == 'x' and used > t.weight) then return recount() end
  used = used - t.weight
  if used == 0 then due, latest = NEVER, now + WAIT_TTL end
end

-- revoke tells a holder's client that it lost the lock: 'e'victed or 'd'isowned.
local function revoke(t, how, reason)
  publish(channel('client:' .. sub(t.id, 1, 16)), how .. t.id .. '0 0 ' .. reason)
end

-- holdOf returns a holder with the owner of t, if there is one.
local function holdOf(t)
  if not t.owner then return nil end
  for _, h in ipairs(holders()) do
    if h.owner == t.owner then return h end
  end
end

-- promote grants the lock to waiters in order, and stops at the first that does
-- not fit: letting a smaller request past it would starve large ones. The
-- caller's own ticket gets its grant in the reply, the others in a message.
local function promote(caller)
  while mark and first ~= NONE do
    local t = get(first)
    if t.expiry <= now then
      drop(t)
    elseif fits(t) then
      t.number, t.expiry = nextNumber(), math.min(t.expiry, now + sub(t.times, 14))
      first, mode, used, due = t.next, t.mode, used + t.weight, math.min(due, t.expiry)
      touch(t)
      if t.id ~= caller then publish(lane(t.id), format('g%s%d %d ', t.id, t.number, t.expiry)) end
      if t.mode == 'x' then return end
    else
      return
    end
  end
end

-- warn tells the first waiter of an expiry that comes before its next heartbeat
-- would find it.
local function warn(caller, oldFirst, oldDue)
  if due < now + 2 * HEARTBEAT and first ~= NONE and first ~= caller and (first ~= oldFirst or due < oldDue) then
    publish(lane(first), format('w%s0 %d ', first, due))
  end
end

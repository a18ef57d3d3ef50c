-- Who holds the lock: the one grant rule, and the notices that follow from it.

local function lane(t) return L.key .. ':' .. sub(t.id, 1, 16) end
local function channel(name) return match(L.key, '^[^{]*') .. name end

local function fits(t)
  return L.used == 0 or (L.mode == t.mode and t.mode ~= 'x' and (t.size == 0 or L.used + t.weight <= t.size))
end

-- recount drops the expired holders and sums up the rest. It reads every
-- holder, so the usual grant and release do their own sums instead.
local function recount()
  local counted = {}
  L.used, L.due, L.latest, L.changed = 0, NEVER, now, true
  for _, t in ipairs(holders()) do
    if t.expiry <= now then
      drop(t)
    else
      if L.used == 0 then L.mode = t.mode elseif L.mode ~= t.mode then L.mode = 'x' end
      if not counted[t.number] then L.used = L.used + t.weight end
      counted[t.number], L.due, L.latest = true, math.min(L.due, t.expiry), math.max(L.latest, t.expiry)
    end
  end
end

local function dropHolder(t)
  drop(t)
  -- Only a holder with an owner shares its weight, and only one that seized the
  -- lock is exclusive beside others.
  if t.owner ~= NONE or (L.mode == 'x' and L.used > t.weight) then return recount() end
  L.used = L.used - t.weight
  if L.used == 0 then L.due, L.latest = NEVER, now + WAIT_TTL end
end

-- revoke tells a holder's client that it lost the lock: 'e'victed or 'd'isowned.
local function revoke(t, how, reason)
  publish(channel('client:' .. sub(t.id, 1, 16)), how .. t.id .. '0 0 ' .. reason)
end

-- holdOf returns a holder with the owner of t, if there is one.
local function holdOf(t)
  if t.owner == NONE then return nil end
  for _, h in ipairs(holders()) do
    if h.owner == t.owner then return h end
  end
end

-- promote grants the lock to waiters in order, and stops at the first that does
-- not fit: letting a smaller request past it would starve large ones. The
-- caller's own ticket gets its grant in the reply, the others in a message.
local function promote(caller)
  while mark and L.first ~= NONE do
    local t = get(L.first)
    if t.expiry <= now then
      drop(t)
    elseif fits(t) then
      t.number, t.expiry = nextNumber(), math.min(t.expiry, now + t.ttl)
      L.first, L.mode, L.used, L.due = t.next, t.mode, L.used + t.weight, math.min(L.due, t.expiry)
      touch(t)
      if t.id ~= caller then publish(lane(t), format('g%s%d %d ', t.id, t.number, t.expiry)) end
      if t.mode == 'x' then return end
    else
      return
    end
  end
end

-- warn tells the first waiter of an expiry that comes before its next heartbeat
-- would find it.
local function warn(caller, first, due)
  if L.first ~= NONE and L.first ~= caller and L.due < now + 2 * HEARTBEAT and (L.first ~= first or L.due < due) then
    publish(lane({id = L.first}), format('w%s0 %d ', L.first, L.due))
  end
end

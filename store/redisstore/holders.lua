-- The operations that read every holder, which the usual grant and release do
-- not. They are built only when one is needed.

local H = {}

-- holders yields each holder's id and ticket. The loop may drop the current one.
local function holders()
  local next = head
  return function()
    if next == first then return nil end
    local id, r = next, get(next)
    next = sub(r, NEXT)
    return id, r
  end
end

local function channel(name) return match(key, '^[^{]*') .. name end

-- revoke tells a holder's client that it lost the lock: 'e'victed or 'd'isowned.
local function revoke(id, r, how, reason)
  redis.pcall('PUBLISH', channel('client:' .. sub(id, CLIENT)), how .. id .. sub(r, GRANT) .. reason)
end

-- doubt has every client check its holders of a lock that lost a waiter.
function H.doubt() redis.pcall('PUBLISH', channel('doubt'), key) end

-- recount drops the expired holders and sums up the rest.
function H.recount()
  local counted, latest = {}, first == NONE and now or now + WAIT_TTL
  used, due = 0, NEVER
  for id, r in holders() do
    local expiry, m, weight = tonumber(sub(r, EXPIRY)), shape(r)
    if expiry <= now then
      drop(id, r)
    else
      mode = (used == 0 or mode == m) and m or 'x'
      if not counted[sub(r, NUMBER)] then used = used + weight end
      counted[sub(r, NUMBER)], due, latest = true, math.min(due, expiry), math.max(latest, expiry)
    end
  end
  ends = math.min(ends, latest + KEY_SLACK)
end

-- depth counts the holders of id's hold, up to id. One that joins goes to the
-- front, so those that came before it follow it.
function H.depth(id, r)
  local depth = 0
  for other, h in holders() do
    if other == id or (depth > 0 and sub(h, NUMBER) == sub(r, NUMBER) and sub(h, KEPT) == '0') then depth = depth + 1 end
  end
  return depth
end

-- enter makes a ticket that is not in the list a holder, ahead of the queue.
local function enter(id, r, number, ms)
  r = NONE .. head .. format('%013d', now + ms) .. number .. sub(r, KEPT_AT)
  link(id, r, now + ms, (select(3, shape(r))))
  H.recount()
  return r
end

-- join lets a new ticket, or a queued one, into its owner's hold. It returns the
-- ticket, or false if the hold is of another kind, or nil if there is no hold.
function H.join(id, r, ms, queued)
  local m, weight, _, owner = shape(r)
  for _, h in holders() do
    local heldMode, heldWeight, _, heldOwner = shape(h)
    if heldOwner == owner then
      if heldMode ~= m or heldWeight ~= weight then return false end
      if queued then drop(id, r) end
      return enter(id, r, sub(h, NUMBER), math.max(ms, 1))
    end
  end
end

function H.seize(id, r, ms)
  local number = grantNumber()
  local host, label, at = match(r, '. %d+ %d+ %S+ %d+ %S+ %d+ (%d+) (%d+) ()', REQUEST_AT)
  for other, h in holders() do
    if sub(h, KEPT) == '0' then
      drop(other, h)
      revoke(other, h, 'e', sub(r, at + host, at + host + label - 1))
    end
  end
  return enter(id, r, number, ms)
end

-- keep leaves a released holder in place for ms. It loses its owner, so that
-- nobody can join it.
local function keep(id, r, ms)
  local from, to = match(r, '. %d+ %d+ ()%S+()', REQUEST_AT)
  setExpiry(id, set(id, set(id, r, from, to - 1, '-'), KEPT, '1'), now + math.max(ms, 0))
end

function H.release(id, r, ms, all)
  call('HDEL', key, '') -- a write that a full server allows, as in ops.lua
  local number, replaces = sub(r, NUMBER), ms > 0 and sub(r, MODE) == 'x'
  for other, h in holders() do
    if other == id then
      keep(id, h, ms)
    elseif sub(h, NUMBER) ~= number then
      if replaces and sub(h, KEPT) == '1' then drop(other, h) end
    elseif all and sub(h, KEPT) == '0' then
      keep(other, h, math.floor(number / 1000) + match(h, '. %d+ %d+ %S+ (%d+)', REQUEST_AT) - now)
      revoke(other, h, 'd', '')
    end
  end
  H.recount() -- drops those kept for no time
end

-- convert downgrades or upgrades a holder that still has the number known to
-- the caller, and returns its ticket; nil if it cannot upgrade.
function H.convert(id, r, kind, known)
  local number = tonumber(sub(r, NUMBER))
  if kind == 'downgrade' then
    if number == known then r = set(id, r, MODE, 's') end
  elseif number <= known or sub(r, MODE) ~= 'x' then
    if number ~= known or head ~= id or sub(r, NEXT) ~= first then return nil end
    r = set(id, set(id, r, NUMBER, grantNumber()), MODE, 'x')
  end
  H.recount()
  return r
end

function H.evict(arg)
  local found, number, at = false, match(arg, '(%d+) ()')
  for id, r in holders() do
    if tonumber(sub(r, NUMBER)) == tonumber(number) then
      drop(id, r)
      revoke(id, r, 'e', sub(arg, at))
      -- One of many readers or permits: evicting them all must not cost their square.
      local _, weight, _, owner = shape(r)
      if not found and not owner and sub(r, KEPT) == '0' and mode ~= 'x' and used > weight then
        used = used - weight
        return true
      end
      found = true
    end
  end
  if found then H.recount() end
  return found
end

-- unfold turns a lone holder's string into the hash.
function H.unfold(lone)
  -- PTTL may count from later than now does. A fresh TIME after it errs late.
  local left, time = call('PTTL', key), call('TIME')
  local id, expiry = sub(lone, LONE_ID), time[1] * 1000 + math.ceil(time[2] / 1000) + left
  local r = NONE .. NONE .. format('%013d', expiry) .. sub(lone, LONE_NUMBER) .. format('%026d', 0) .. sub(lone, LONE_REQUEST_AT)
  local m, weight, of = shape(r)
  call('DEL', key)
  -- An ACL that denies hash commands must not cost the holder its lock.
  local ok, err = pcall(function() get(id); call('HDEL', key, id); link(id, r, expiry, of) end)
  if not ok then
    call('SET', key, lone, 'PX', format('%d', left + 1))
    error(err, 0)
  end
  mode, used, due = m, weight, expiry
end

return H

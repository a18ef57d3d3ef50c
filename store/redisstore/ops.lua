-- The usual operations on a lock in its general form. holders.lua has the others.

local built = {}

function tally()
  built.tally = built.tally or (function()
    --- @include tally.lua
  end)()
  if mix == '?' then built.tally.rebuild() end
  return built.tally
end

function recall()
  built.recall = built.recall or (function()
    --- @include recall.lua
  end)()
  return built.recall
end

function rare()
  built.rare = built.rare or (function()
    --- @include holders.lua
    --- @include restore.lua
  end)()
  return built.rare
end

-- wakeAt returns the time at which the first waiter may fit though nobody releases.
local function wakeAt()
  if not markKey or unsettled then return now + RETRY end
  return min(due, paused() and group().pauseUntil or NEVER)
end

-- waitersExpiry returns the expiry field of a waiter that is named now.
local function waitersExpiry(id)
  return format('%013d', now + (byte(id, FLAGS_AT) >= BEATS_BYTE and ASLEEP or WAIT_TTL))
end

-- acquire adds a ticket. It returns a status, and for AGAIN a cursor.
local function acquire(kind, op, ms, request)
  if mine then changed['n' .. me] = false end -- it has just expired, and its note with it
  local stopped = not calm and paused()
  local m, weight, of, owner, since = match(request, '^(.) (%d+) (%d+) (%S+) (%d+)')
  if owner ~= '-' and not stopped then
    local status = rare().join(nil, op, ms, request)
    if status then return status end
  end
  local next = NONE
  if #op > KNOWN_END or #since == SINCE_LEN then
    next, since = rare().place(op, request)
    if not next then return AGAIN, since end
  else
    since = now
  end
  local free = first == next and markKey and not stopped and fits(m, tonumber(weight), tonumber(of))
  if kind == 'try' and not free then return stopped and PAUSED or BUSY end
  local r = link(me, next, format('%s%s0%013d%012d', waitersExpiry(me), WAITING, since, ms), request)
  if free then
    hold(r, now + max(ms, 1))
    return HELD
  end
  if keen > 0 then recall().tellHolders() end
  return QUEUED
end

-- renew keeps a holder for at least ms, or lets a waiter into its owner's hold.
local function renew(r, op, ms)
  if sub(r, NUMBER_AT, NUMBER_END) == WAITING then
    local joins = select(4, shape(r)) and not paused() and rare().join(r, op, ms, sub(r, REQUEST_AT))
    return joins == HELD and HELD or QUEUED
  end
  local expiry = max(tonumber(sub(r, EXPIRY_AT, EXPIRY_END)), now + ms)
  set(me, r, EXPIRY_AT, EXPIRY_END, format('%013d', expiry))
  lasts = max(lasts, expiry)
  if head == me and sub(r, NEXT_AT, NEXT_END) == first then due, lasts = expiry, expiry end
  return HELD
end

-- apply makes an operation's change. It returns a status, and what goes with it.
local function apply(kind, op, ms, text)
  local r = get(me)
  local status, detail
  if kind == 'acquire' or kind == 'try' then
    if not r then return acquire(kind, op, ms, text) end
  elseif kind == 'release' and r and ms == 0 and calm then
    if byte(r, KEPT_AT) == ZERO_BYTE then remove(me, r) end
    return DONE
  elseif kind == 'settle' then
    return DONE
  elseif kind ~= 'renew' or not calm then
    status, detail = rare()[kind](r, op, ms, text)
    if status then return status, detail end
    r = get(me)
  end
  if not r or byte(r, KEPT_AT) ~= ZERO_BYTE then return GONE end
  return renew(r, op, ms), detail
end

-- answer describes the lock as the operation leaves it.
local function answer(status, detail)
  if status == DONE then return 0 end
  if status == PAUSED then return {PAUSED, group().pauseUntil - now} end
  if status == BUSY and detail == nil then return recall().busy() end
  if status ~= HELD and status ~= QUEUED then return {status, detail} end

  local r = get(me)
  local number = tonumber(sub(r, NUMBER_AT, NUMBER_END))
  if number > 0 then
    local reply = {HELD, number, tonumber(sub(r, EXPIRY_AT, EXPIRY_END)) - now, 1, 0, want(me, r), detail or 0}
    if select(4, shape(r)) then reply[4] = tally().depth(me, r) end
    if sub(r, JOINED_AT, JOINED_AT) == 'j' then reply[5] = 1 end
    return reply
  end

  -- Only the first waiter watches the holders, so an expiry wakes no herd.
  local wake, ahead = 0, holding + max(waiting - 1, 1)
  if first == me or unsettled then wake = wakeAt() - now end
  if first == me then
    ahead = holding
    if used > 0 and tonumber(sub(get(head), NUMBER_AT, NUMBER_END)) < micros - LATELY * 1000 then
      recall().askRevived()
    end
  end
  local reply = {QUEUED, now, wake, ahead, not calm and max(group().pauseUntil - now, 0) or 0}
  if used > 0 and match(r, TRACE, REQUEST_AT) then
    reply[6] = match(get(head), TRACE, REQUEST_AT) or ''
    reply[7] = get('n' .. head) or ''
  end
  return reply
end

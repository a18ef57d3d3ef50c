-- The operations that the usual grant and release do not need. Each takes the
-- ticket or false, the operation's argument, its milliseconds and its text. It
-- returns a status and what goes with it, or no status to go on as a renewal. One
-- that runs out of work returns AGAIN and a cursor, which comes back as its After.

local H = {}

local function numberOf(r) return sub(r, NUMBER_AT, NUMBER_END) end
local function isKept(r) return byte(r, KEPT_AT) ~= ZERO_BYTE end
local function holds(r) return r and numberOf(r) ~= WAITING and not isKept(r) end
local function isStandIn(id) return sub(id, 1, #STAND_IN) == STAND_IN end
local function knownOf(op) return tonumber(sub(op, KNOWN_AT, KNOWN_END)) or 0 end

-- holders yields each holder's id and ticket, starting at from if that still holds.
-- The loop may remove the current one. If the work runs out, stoppedAt is the next.
local stoppedAt
local function holders(from)
  local resumes = #from == TICKET_LEN and from ~= NONE and get(from)
  local next = resumes and numberOf(resumes) ~= WAITING and from or head
  local started = false
  stoppedAt = nil
  return function()
    if next == first then return nil end
    if started and spent >= limit then
      stoppedAt = next
      return nil
    end
    local id, r = next, get(next)
    next, started = sub(r, NEXT_AT, NEXT_END), true
    spent = spent + 1
    return id, r
  end
end

-- miniredis cannot run a loop over the result of two calls in a row.
local function entries(owner, number) return tally().entries(owner, number) end
local function fellows(id, r) return tally().fellows(id, r) end

local function cursorOf(op) return sub(op, AFTER_AT, AFTER_END) end

-- evict removes a holder and tells its client.
local function evict(id, r, reason)
  remove(id, r)
  if not isKept(r) then recall().post('e', id, r, reason) end
end

-- sinceOf returns an operation's Since, which its request may carry, or nil.
local function sinceOf(op, request)
  local since = tonumber(sub(op, OP_SINCE_AT, OP_SINCE_END)) or 0
  if since > 0 then
    folds = false
    return since
  end
  local word = match(request, '^. %d+ %d+ %S+ (%d+)')
  return #word == SINCE_LEN and tonumber(word) or nil
end

-- enter adds a holder ahead of the queue. A nil number is a new one.
local function enter(id, request, since, ms, number, joined)
  folds = false
  local body = format('%013d%s%d%013d%s%011d', 0, WAITING, isStandIn(id) and 1 or 0, since or now, joined and 'j' or '0', 0)
  hold(link(id, first, body, request), now + max(ms, 1), number)
end

-- expire removes the expired holders, and finds the next expiry.
function H.expire()
  local whole, latest = cursor == '', 0
  if whole then due = NEVER end
  for id, r in holders(cursor) do
    local expiry = tonumber(sub(r, EXPIRY_AT, EXPIRY_END))
    if expiry <= now then remove(id, r) else due, latest = min(due, expiry), max(latest, expiry) end
  end
  cursor = stoppedAt or ''
  if whole and not stoppedAt then lasts = latest end
  if stoppedAt or due <= now then unsettled = true end
end

-- place returns the waiter that a new ticket goes ahead of, and the time by which
-- it ranks. If the work runs out it returns nil and a cursor.
function H.place(op, request)
  local since = sinceOf(op, request)
  local id = cursorOf(op)
  local r = #id == TICKET_LEN and id ~= NONE and get(id)
  local waits = r and numberOf(r) == WAITING
  if first == NONE or not (since or r) then return NONE, since or now end
  if not since then -- it shares a place, and so a rank
    return waits and sub(r, NEXT_AT, NEXT_END) or first, tonumber(sub(waits and r or get(first), SINCE_AT, SINCE_END))
  end

  local digits = format('%013d', since)
  local function goesAhead(other, h) return ranksAfter(sub(h, SINCE_AT, SINCE_END), other, digits, me) end
  if not waits then id, r = tail, get(tail) end
  local backwards = goesAhead(id, r)
  if backwards and goesAhead(first, get(first)) then return first, since end
  repeat
    local other = backwards and sub(r, PREV_AT, PREV_END) or sub(r, NEXT_AT, NEXT_END)
    if other == NONE then return NONE, since end
    local h = get(other)
    if goesAhead(other, h) ~= backwards then return backwards and id or other, since end
    id, r = other, h
    spent = spent + 1
  until spent >= limit
  return nil, id
end

-- join lets a new ticket, or the waiter r, into the oldest hold of its owner. It
-- returns nothing if there is no such hold.
function H.join(r, op, ms, request)
  local m, weight, of, owner = match(request, '^(.) (%d+) (%d+) (%S+)')
  if used == 0 then return nil end
  local latest, oldest, detached
  for id, letter, number in entries(owner) do
    if letter ~= 'k' and (not oldest or number <= oldest) then
      if number ~= oldest then detached = {} end
      latest, oldest = id, number
      if letter == 'd' then detached[#detached + 1] = id end
    end
  end
  if not latest then return nil end
  if of ~= '0' then m = 'p' end
  local heldMode, heldWeight = shape(get(latest))
  if heldMode ~= m or heldWeight ~= tonumber(weight) then return WRONG_MODE end
  if r then remove(me, r) end
  local since = r and tonumber(sub(r, SINCE_AT, SINCE_END)) or sinceOf(op, request)
  enter(me, m .. sub(request, 2), since, ms, oldest, true)
  for _, id in ipairs(detached) do
    if spent < 2 * BUDGET then remove(id, get(id)) end -- any others expire
  end
  return HELD
end

-- seize enters first, so that nobody is granted while it evicts.
function H.seize(r, op, ms, request)
  local stayOut = 0
  if r and numberOf(r) ~= WAITING then
    if isKept(r) then return GONE end
    stayOut = max(math.floor(numberOf(r) / 1000) + TURN_WINDOW + 1 - now, 0) -- it may have evicted then
  elseif paused() then
    return PAUSED
  else
    if r then remove(me, r) end
    enter(me, request, sinceOf(op, request), ms)
  end
  local number = numberOf(get(me))
  local host, label, at = match(request, '^. %d+ %d+ %S+ %d+ %S+ %d+ (%d+) (%d+) ()')
  for id, h in holders(cursorOf(op)) do
    if isStandIn(id) then
      stayOut = max(stayOut, sub(h, EXPIRY_AT, EXPIRY_END) - now)
    elseif not isKept(h) and numberOf(h) < number then
      evict(id, h, sub(request, at + host, at + host + label - 1))
      stayOut = TURN_WINDOW
    end
  end
  if stoppedAt then return AGAIN, stoppedAt end
  return nil, (#op > KNOWN_END and cursorOf(op) ~= NONE) and TURN_WINDOW or min(stayOut, TURN_WINDOW)
end

-- lost reports whether an operation comes, during a pause, from a holder whose
-- grant the lock lacks.
local function lost(r, op)
  return knownOf(op) > 0 and (not r or tonumber(numberOf(r)) < knownOf(op)) and paused()
end

-- keep leaves a released holder in place until expiry, where nobody can join it.
local function keep(id, r, expiry)
  if expiry <= now then return remove(id, r) end
  local new = format('%s%013d%s1%s%012d', sub(r, 1, NEXT_END), expiry, numberOf(r), sub(r, SINCE_AT, SINCE_END), 0)
  tally().change(id, r, new .. string.gsub(sub(r, REQUEST_AT), '^(. %d+ %d+ )(%x)', '%1-%2'))
  due, lasts = min(due, expiry), max(lasts, expiry)
  spent = spent + 4
end

-- release removes the ticket last, so that a repeat finds what is left to do.
local function release(r, op, ms, text, disowns)
  if lost(r, op) and sub(text, 1, 1) == 'x' then
    for id, h in holders(cursorOf(op)) do
      if id ~= me and tonumber(numberOf(h)) < knownOf(op) then evict(id, h, '') end
    end
    if stoppedAt then return AGAIN, stoppedAt end
    r = get(me)
  end
  if not r then return paused() and DONE or GONE end
  if isKept(r) then return DONE end
  if numberOf(r) == WAITING then
    remove(me, r)
    return DONE
  end

  if ms > 0 and shape(r) == 'x' then
    for id, h in holders(cursorOf(op)) do
      if isKept(h) and not isStandIn(id) and numberOf(h) ~= numberOf(r) then remove(id, h) end
    end
    if stoppedAt then return AGAIN, stoppedAt end
  end
  if disowns then
    local any = false
    for id, letter in fellows(me, r) do
      if id ~= me and letter ~= 'k' then
        if any and spent >= limit then return AGAIN, NONE end
        local h = get(id)
        local minHold = match(h, '^. %d+ %d+ %S+ (%d+)', REQUEST_AT)
        keep(id, h, math.floor(numberOf(h) / 1000) + minHold)
        recall().post('d', id, h, '')
        any = true
      end
    end
  end
  keep(me, get(me), now + ms)
  return DONE
end

function H.release(r, op, ms, text) return release(r, op, ms, text, false) end
function H.disown(r, op, ms, text) return release(r, op, ms, text, true) end

function H.renew(r, op)
  if lost(r, op) then return PAUSED end
end

local function withMode(r, m) return sub(r, 1, REQUEST_AT - 1) .. m .. sub(r, REQUEST_AT + 1) end

function H.downgrade(r, op)
  if lost(r, op) then return PAUSED end
  if not holds(r) then return GONE end
  if tonumber(numberOf(r)) == knownOf(op) and shape(r) == 'x' then tally().change(me, r, withMode(r, 's')) end
end

function H.upgrade(r, op)
  local number = holds(r) and tonumber(numberOf(r))
  if number and number > knownOf(op) and shape(r) == 'x' then return nil end
  if paused() then return PAUSED end
  if not number then return GONE end
  if number ~= knownOf(op) or head ~= me or sub(r, NEXT_AT, NEXT_END) ~= first then return BUSY, 0 end
  raiseMark(max(micros, issued + 1))
  tally().change(me, r, withMode(sub(r, 1, NUMBER_AT - 1) .. newMark .. sub(r, NUMBER_END + 1), 'x'))
end

function H.detach(r)
  if not holds(r) then return GONE end
  if select(4, shape(r)) then tally().change(me, r, sub(r, 1, DETACHED_AT - 1) .. 'd' .. sub(r, DETACHED_AT + 1)) end
  return DONE
end

function H.evict(_, op, _, reason)
  local number, found = sub(op, KNOWN_AT, KNOWN_END), nil
  for id, r in holders(cursorOf(op)) do
    if numberOf(r) == number and not isStandIn(id) then
      found = id
      break
    end
  end
  if not found then return stoppedAt and AGAIN or GONE, stoppedAt end
  local witness = sub(op, 1, TICKET_LEN)
  if witness ~= NONE and not (get(witness) and (get('n' .. witness) or '') == sub(op, AFTER_END + 1)) then
    return BUSY, 0
  end

  local any, standIn = false, STAND_IN .. number
  for id, letter in fellows(found, get(found)) do
    if any and spent >= limit then return AGAIN, id end
    local r = get(id)
    evict(id, r, reason)
    if letter ~= 'k' and not get(standIn) then
      local m, weight, of = shape(r)
      enter(standIn, format('%s %d %d - 0 - 0 0 0 ', m, weight, of), now, TURN_WINDOW, number)
    end
    any = true
  end
  if isStandIn(head) and cursor == '' then H.expire() end -- so that the key ends with the stand-ins
  return DONE
end

-- inspect returns a page of tickets: the id, ticket, note and end of each.
function H.inspect(op)
  local resumes = #op > KNOWN_END and cursorOf(op) ~= NONE and get(cursorOf(op))
  local id, page = resumes and cursorOf(op) or head, {}
  while id ~= NONE and (spent < limit or not page[1]) do
    local r, note = get(id), get('n' .. id) or ''
    local ends = tonumber(sub(r, EXPIRY_AT, EXPIRY_END))
    if ends >= ASLEEP and numberOf(r) == WAITING then
      local ttl = listens(key, id) and tonumber(sub(r, TTL_AT, TTL_END)) or 0
      ends = silentFor(id, r, max(ttl, WAIT_TTL), true)
      spent = spent + 1
    end
    for _, value in ipairs({id, r, note, isStandIn(id) and 0 or ends}) do page[#page + 1] = value end
    spent = spent + 2 + (#r + #note) / BYTES_A_TICKET
    id = sub(r, NEXT_AT, NEXT_END)
  end
  return {PAGE, now, id, resumes and 1 or 0, page}
end

-- The grant rule, and the notices that it sends.

local granted -- the waiters that this operation let in, each followed by its notice's letter
local letters -- notices to holders: each id is followed by its message
local blockedUntil -- when a first waiter that keeps others out may turn out to be dead
local lastSince -- when the last waiter that was let in began to wait

local function paused() return not calm and group().pauseUntil > now end

local function fits(m, weight, of)
  if used == 0 then return true end
  if m == 'x' then return false end
  if mode == 'x' and mix ~= '-' then return tally().fits(m, weight, of) end
  return mode == m and (of == 0 or used + weight <= min(of, size))
end

-- promote is the one grant rule. It serves waiters in order, and stops at the
-- first that does not fit: letting a smaller request past would starve large ones.
local function promote()
  while markKey and first ~= NONE do
    local id, r = first, get(first)
    local claimBy = silentFor(id, r, WAIT_TTL)
    if not calm and paused() then return end
    if spent >= limit then
      unsettled = true
      return
    end
    local m, weight, of = shape(r)
    local room, ttl = fits(m, weight, of), tonumber(sub(r, TTL_AT, TTL_END))
    local exclusive = not room and mode == 'x' and #mix == 1
    local whole = byte(id, FLAGS_AT) >= BEATS_BYTE and (room or claimBy <= now) and listens(key, id)
    local alive = claimBy > now
    -- Behind an exclusive holder a waiter is in nobody's way, and may yet be heard.
    if not alive and (whole or exclusive) then
      alive = silentFor(id, r, max(ttl, exclusive and 2 * WAIT_TTL or WAIT_TTL)) > now
    end

    if not alive then
      remove(id, r)
      spent = spent + 2
    elseif room then
      hold(r, min(whole and NEVER or claimBy, now + max(ttl, 1)))
      lastSince = sub(r, SINCE_AT, SINCE_END)
      granted = granted or {}
      granted[#granted + 1] = id
      granted[#granted + 1] = whole and 'G' or 'g'
      if m == 'x' then return end
    else
      if not exclusive and first ~= tail then blockedUntil = claimBy > now and claimBy or now + REVISIT end
      return
    end
  end
end

-- want says what the first waiter makes of a holder.
local function want(id, r) return keen > 0 and first ~= NONE and wantOf(id, r, first, get(first)) or WANT_NONE end

-- announce sends the notices of an operation whose changes are stored. told is
-- the ticket that has the news in the reply, and trace is a release's.
local function announce(told, trace)
  for i = 1, granted and #granted or 0, 2 do
    local id, letter = granted[i], granted[i + 1]
    local r = id ~= told and changed[id]
    if r then
      local more = letter == 'G' and format('%d', want(id, r)) .. trace or ''
      send(key, id, true, letter .. id .. sub(r, EXPIRY_AT, NUMBER_END) .. more)
    end
  end
  for i = 1, letters and #letters or 0, 2 do send(key, letters[i], false, letters[i + 1]) end
end

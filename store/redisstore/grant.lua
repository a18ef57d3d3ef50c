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

-- listens reports whether a waiter's client is subscribed to its lane on this
-- server. PUBLISH's count would come too late: the message of a whole TTL may
-- reach, through another server, a client that this one does not count.
local function listens(id)
  local lane = key .. ':' .. sub(id, 1, CLIENT_LEN)
  local count = slotted and redis.pcall('PUBSUB', 'SHARDNUMSUB', lane)[2]
  count = count or redis.pcall('PUBSUB', 'NUMSUB', lane)[2]
  return count and count > 0
end

-- send publishes to a ticket's lane or inbox, and returns how many got it. It
-- uses pcall, since an ACL may deny channels and waiters then poll.
local function send(id, toLane, message)
  local sharded = slotted and byte(id, FLAGS_AT) >= BEATS_BYTE
  local channel = toLane and key .. ':' or match(key, sharded and '^[^}]*}' or '^[^{]*') .. 'client:'
  channel = channel .. sub(id, 1, CLIENT_LEN)
  local count = sharded and redis.pcall('SPUBLISH', channel, message)
  if type(count) ~= 'number' then count = redis.pcall('PUBLISH', channel, message) end
  return type(count) == 'number' and count or 0
end

-- silentFor returns the time at which a waiter will have been silent for limit.
-- One named lately is alive, so a moving queue never reads the group's state.
local function silentFor(id, r, span, asIs)
  local expiry = tonumber(sub(r, EXPIRY_AT, EXPIRY_END))
  if expiry < ASLEEP then return expiry end -- its client renews it
  local named = expiry - ASLEEP
  if now - named <= LATELY then return named + span end
  if not markKey then return now + span end
  return group(asIs).silentFor(id, named, span)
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
    local whole = byte(id, FLAGS_AT) >= BEATS_BYTE and (room or claimBy <= now) and listens(id)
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

-- announce sends the notices of an operation whose changes are stored. told is
-- the ticket that has the news in the reply, and trace is a release's.
local function announce(told, trace)
  for i = 1, granted and #granted or 0, 2 do
    local id, letter = granted[i], granted[i + 1]
    local r = id ~= told and changed[id]
    if r then
      local more = letter == 'G' and (keen > 0 and recall().want(id, r, first) or '0') .. trace or ''
      send(id, true, letter .. id .. sub(r, EXPIRY_AT, NUMBER_END) .. more)
    end
  end
  for i = 1, letters and #letters or 0, 2 do send(letters[i], false, letters[i + 1]) end
end

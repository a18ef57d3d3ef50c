-- Returns a group's state, which is one sorted set. docs/redis-format.md describes
-- its members, and how lost data is noticed.

local S = {}

-- The numbers of the record, in order. All times are in milliseconds.
local numbers = {
  'epoch', 'pauseFrom', 'pauseUntil',
  'born', -- when the state was made, if no whole pause has begun since; otherwise 0
  'heard', 'stallFrom', 'stallUntil',
  'looked', -- when the server was last asked who it is
  'alone', -- 1 if this group found its keys gone, and its neighbours have yet to be told
}

local found = redis.pcall('ZRANGEBYSCORE', stateKey, '0', '0')
if found.err then error(match(found.err, 'WRONGTYPE') and 'WRONGTYPE state' or found.err, 0) end
local record = found[1]
local words = {match(record or '0 0 0 0 0 0 0 0 0 unknown - ', RECORD)}
if not words[1] then error('WRONGTYPE state', 0) end
for i, name in ipairs(numbers) do S[name] = tonumber(words[i]) end
S.policy = words[#numbers + 1] -- '-' on a server that cannot evict
S.server = words[#numbers + 2] -- '-' if it is not known
S.cause = words[#numbers + 3]

if now - S.heard > STALL then
  S.stallFrom, S.stallUntil = S.heard, now
end

local function score(band, time) return format('%d', band + time) end

function S.save()
  S.heard = now
  for i, name in ipairs(numbers) do words[i] = format('%d', S[name]) end
  local text = format('%s %s %s %s', table.concat(words, ' ', 1, #numbers), S.policy, S.server, S.cause)
  call('ZREM', stateKey, record or '') -- first, since a full server allows it and all that follows
  call('ZADD', stateKey, '0', text)
  record = text
end

local function forgetLocks()
  call('ZREMRANGEBYSCORE', stateKey, score(LIVE, 0), '+inf')
end

-- flagMark keeps the spaces after the mark in step with the state.
local function flagMark()
  local wasCalm, evicted = calm, evicts
  calm, evicts = S.pauseUntil <= now, S.policy ~= '-'
  -- Under a bare mark, locks have come and gone without a word to the state.
  if evicts and wasCalm and not evicted then forgetLocks() end
  if not issued or calm ~= wasCalm or (calm and evicts ~= evicted) then raiseMark(issued or micros) end
end

local function pause(cause, length)
  S.epoch = max(now, S.epoch + 1)
  S.pauseFrom, S.pauseUntil = now, now + length
  S.cause = cause
  if length == RECOVERY_PAUSE then S.born = 0 end
  forgetLocks() -- their holders are about to put them back
  raiseMark(max(issued or 0, micros))
end

-- describe reads the text of INFO. It returns nil if that does not name the server.
local function describe(info)
  local process = match(info, 'run_id:(%w+)')
  if not process then return nil end
  -- master_replid would also change when the first replica attaches.
  local promoted = match(info, 'master_replid2:(0*[1-9a-f]%x*)')
  local policy = match(info, 'maxmemory_policy:(%S+)') or 'unknown'
  if policy == 'noeviction' or match(info, '\nmaxmemory:0\r') then policy = '-' end
  local uptime = tonumber(match(info, 'uptime_in_seconds:(%d+)') or 0)
  return {
    name = process .. '/' .. (promoted or ''),
    promoted = promoted,
    policy = policy,
    started = (math.floor(now / 1000) - uptime) * 1000, -- up to a second early
    clustered = match(info, '_mode:cluster'),
    emptied = match(info, 'cmdstat_flush') or (match(policy, '^allkeys') and match(info, 'evicted_keys:[1-9]')),
  }
end

-- ask describes the server, if it lets a script call INFO.
local function ask()
  local info = ''
  for _, section in ipairs({'server', 'replication', 'memory'}) do
    local text = redis.pcall('INFO', section)
    if type(text) ~= 'string' then return nil end
    info = info .. text
  end
  return describe(info)
end

-- replaced reports whether the state may be an old copy that server has taken up.
local function replaced(server)
  if server.promoted then return server.name ~= S.server end
  if sub(S.server, 1, #server.name) == server.name then return false end
  -- A primary that was up when the state was last written got it with a slot, or
  -- is where it was written.
  return not (server.started + 1000 < S.looked and (server.clustered or S.server == '-'))
end

-- meet records what is known of the server, which may be nothing.
local function meet(server)
  S.looked = now
  if server then S.server, S.policy = server.name, server.policy end
end

-- compare begins a pause if the server is not as the state remembers it.
local function compare(server)
  if server and replaced(server) then
    pause('the server restarted or failed over', RECOVERY_PAUSE)
  elseif server and S.policy == '-' and server.policy ~= '-' then
    pause('the server was set to evict keys', RECOVERY_PAUSE)
  end
  meet(server)
end

-- begin deals with a missing mark or state. unused says that nobody is known to
-- have used the group on this server.
local function begin(server, unused)
  if not values[1] and call('PTTL', markKey) ~= -2 then error('WRONGTYPE mark', 0) end
  local flagged = values[1] and match(values[1], ' $')
  if record or flagged or not unused or not server or server.promoted or server.emptied then
    local evicting = server and match(server.policy, '^allkeys') and UNDER_POLICY .. server.policy
    pause('the server may have lost its keys' .. (evicting or ''), RECOVERY_PAUSE)
  else
    S.born = now
    local left = server.started + YOUNG + (server.clustered and CLUSTER_START or 0) - now
    if left > 0 then pause('the server has just started', min(left, RECOVERY_PAUSE)) end
  end
  meet(server)
end

-- check runs before the first use of the state in a call. Each connection has
-- admitted its groups, so keys that are missing now were lost.
function S.check()
  if not record or not issued then
    begin(ask(), false)
    S.alone = slotted and 1 or 0
    S.save()
  elseif now - S.heard > HEARD_SLACK then
    S.save()
  end
  flagMark()
  S.checked = true
end

-- probe says whether admit would have anything to do. After a failover every client
-- asks at once, so one is told HELD and does it, while the others are told BUSY.
function S.probe(_, _, info)
  local server = describe(info)
  local same = not server or (server.name == S.server and server.policy == S.policy)
  if record and issued and same then return 0 end
  local claimed = -(tonumber(call('ZSCORE', stateKey, 'admitting')) or 0)
  if math.abs(now - claimed) < REVISIT then return {BUSY} end
  call('ZREM', stateKey, 'admitting') -- so that a full server allows what follows
  call('ZADD', stateKey, format('%d', -now), 'admitting')
  return {HELD}
end

-- admit readies the group for a new connection, which has read info and has a
-- suspicion, as recovery.go lists.
function S.admit(_, suspicion, info)
  local server = describe(info)
  if not record or not issued then
    begin(server or ask(), suspicion == STRANGER)
  elseif suspicion == NO_SCRIPT then
    pause('the server has lost its scripts', RECOVERY_PAUSE)
  elseif server then
    compare(server)
  end
  S.alone = 0
  if slotted then call('ZREM', stateKey, 'admitting') end
  S.save()
  flagMark()
  S.checked = true
  return 0
end

-- overdue returns some members of a band whose time is no later than time.
local function overdue(band, time)
  return call('ZRANGEBYSCORE', stateKey, score(band, 0), score(band, time), 'LIMIT', '0', SWEEP_LIMIT)
end

local function prune(band, time)
  local stale = overdue(band, time)
  if stale[1] then call('ZREM', stateKey, unpack(stale)) end
end

function S.beat(op)
  local known, epoch = tonumber(sub(op, KNOWN_AT, KNOWN_END)) or 0, S.epoch
  local looks = now - S.looked >= LOOK_EVERY or now < S.looked
  if looks then
    compare(ask())
    prune(CLIENTS, now - CLIENT_MEMORY)
    prune(LIVE, now)
  end
  local older = known > 0 and known < S.born * 1000
  local newer = S.pauseUntil <= now and known > (tonumber(values[1]) or 0)
  if older or newer then pause('the server has lost a grant', RECOVERY_PAUSE) end
  if looks or S.epoch ~= epoch then
    S.save()
    flagMark()
  end

  local writes = {'ZADD', stateKey, score(CLIENTS, now), 'c' .. sub(op, 1, CLIENT_LEN)}
  local locks = overdue(DUE, now)
  for _, member in ipairs(locks) do -- this client settles them, and others leave them to it
    writes[#writes + 1] = score(DUE, now + REVISIT)
    writes[#writes + 1] = member
  end
  if redis.pcall(unpack(writes)) ~= 0 then
    S.save() -- so that a full server allows it
    call(unpack(writes))
  end
  if known > issued then raiseMark(known) end
  return {BEATEN, now, max(S.pauseUntil - now, 0), S.epoch, S.cause, locks}
end

-- silentFor returns the time at which a waiter will have been silent for limit.
local beats = {}
function S.silentFor(id, named, limit)
  if named < S.pauseFrom and S.pauseUntil <= now then return 0 end
  local client = sub(id, 1, CLIENT_LEN)
  beats[client] = beats[client] or (tonumber(call('ZSCORE', stateKey, 'c' .. client)) or CLIENTS) - CLIENTS
  local time = max(named, beats[client]) + limit
  -- A stall does not excuse a waiter that was overdue before it began.
  if time > S.stallFrom then return max(time, S.stallUntil + STALL_GRACE) end
  return time
end

-- missLock begins a pause if a lock's key, which is missing, should exist.
function S.missLock(key)
  local time = evicts and tonumber(call('ZSCORE', stateKey, 'l' .. key))
  if not time or time - LIVE <= now + CLOCK_SLACK then return end
  pause('the server evicted a lock' .. UNDER_POLICY .. S.policy, RECOVERY_PAUSE)
  S.save()
  flagMark()
end

return S

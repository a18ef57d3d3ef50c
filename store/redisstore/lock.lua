-- Returns the function that reads a lock, runs one operation on it, and stores it.

local header -- as it was read
local ends -- the key's expiry
local indexed -- the time for which the group's state has the lock as due, or 0

local function readHeader()
  head, first = sub(header, HEAD_AT, HEAD_END), sub(header, FIRST_AT, FIRST_END)
  tail, mode = sub(header, TAIL_AT, TAIL_END), sub(header, MODE_AT, MODE_AT)
  local at
  due, ends, used, size, permits, at = match(header, '^(%d+) (%d+) (%d+) (%d+) (%d+)()', MODE_AT + 1)
  if not at then error('WRONGTYPE lock', 0) end
  indexed, holding, waiting, keen, mix, cursor = match(header, '^ (%d+) (%d+) (%d+) (%d+) (%S+) (%S*)', at)
  if not indexed then -- written by a script that keeps only the first five numbers
    indexed, mix = 0, '?'
    holding, waiting = used, first == NONE and 0 or 1
    keen, cursor = used == '0' and 0 or NEVER, ''
  elseif cursor ~= '' then
    cursor, due = sub(cursor, 1, TICKET_LEN), sub(cursor, TICKET_LEN + 1)
  end
  due, ends = due + 0, ends + 0
  used, size = used + 0, size + 0
  permits, indexed = permits + 0, indexed + 0
  holding, waiting = holding + 0, waiting + 0
  keen, lasts = keen + 0, ends - 1
end

-- readLone takes up a lone holder's string as if it were a hash.
local function readLone(lone)
  local r, expiry = unfold(key, lone)
  ends = expiry
  r = link(sub(lone, 1, TICKET_LEN), NONE, sub(r, EXPIRY_AT, TTL_END), sub(r, REQUEST_AT))
  hold(r, expiry, sub(r, NUMBER_AT, NUMBER_END))
end

local function read(lone, inspecting)
  local fields = not lone and call('HMGET', key, '#', me)
  header, mine = fields and fields[1], fields and fields[2]
  hashed, folds = header, not header
  if header then return readHeader() end
  head, first, tail = NONE, NONE, NONE
  mode, mix, cursor = 'x', '-', ''
  due, lasts, ends, indexed = NEVER, 0, 0, 0
  used, size, permits = 0, 0, 0
  holding, waiting, keen = 0, 0, 0
  if lone then return readLone(lone) end
  if call('PTTL', key) ~= -2 then error('WRONGTYPE lock', 0) end
  if (evicts or not calm) and not inspecting then group().missLock(key) end
end

-- writeLone stores the only holder as a string.
local function writeLone(lone)
  local r = get(head)
  if not lone or sub(lone, 1, TICKET_LEN) ~= head then
    call('SET', key, head .. sub(r, NUMBER_AT, NUMBER_END) .. sub(r, REQUEST_AT), 'PX', format('%d', due - now))
  elseif head == me then
    call('PEXPIRE', key, format('%d', due - now))
  end
  ends = due
end

local function writeHash(lone, adds)
  local oldEnds = ends
  ends = keyExpiry(ends, lasts, first ~= NONE and (due < NEVER and max(due, now) or now))

  -- Until a search for expired holders is done, a script that cannot resume it starts its own.
  local text = format('%s%s%s%s%d %d %d %d %d %d %d %d %d %s %s', head, first, tail, mode,
    cursor == '' and due or 0, ends, used, size, permits,
    indexed, max(holding, 0), max(waiting, 0), keen, mix, cursor == '' and '' or cursor .. format('%d', due))
  local writes, n, deletes = {'#', text}, 2, nil
  for field, value in pairs(changed) do
    if value then
      writes[n + 1], writes[n + 2] = field, value
      n = n + 2
    elseif deletes then
      deletes[#deletes + 1] = field
      deletes[#deletes + 1] = 'n' .. field
    else
      deletes = {field, 'n' .. field}
    end
  end

  if lone then
    replaceLone(key, lone, oldEnds, writes)
  else
    -- A full server lets a script go on once it has written anything, and the
    -- tickets that it has must be able to stay and to leave.
    if deletes then
      call('HDEL', key, unpack(deletes))
    elseif not adds then
      call('HDEL', key, '')
    end
    if n > 2 or text ~= header then call('HSET', key, unpack(writes)) end
  end
  if ends ~= oldEnds or not hashed then call('PEXPIRE', key, format('%d', ends - now)) end
end

-- revisitAt returns when a beat should settle the lock, or nil if it need not.
local function revisitAt()
  if first == NONE then return nil end
  local time = min(wakeAt(), blockedUntil or NEVER)
  -- The script of a holder without beats shortens the key's life when it releases.
  if used > 0 and byte(head, FLAGS_AT) < BEATS_BYTE then time = min(time, now + REVISIT) end
  return time
end

local function write(lone, kind)
  local oldEnds, oldIndexed = ends, indexed
  local stopped = not calm and paused() -- the state may be new, and lack what it was told
  local time = markKey and revisitAt()
  local reindex = time and (indexed == 0 or time < indexed or kind == 'settle' or stopped)
  local unindex = markKey and not time and (kind == 'settle' or (head == NONE and indexed > 0))
  if reindex or unindex then indexed = time or 0 end

  if head == NONE then
    call('DEL', key)
  elseif folds and first == NONE and head == tail then
    writeLone(lone)
  else
    writeHash(lone, not mine and (kind == 'acquire' or kind == 'try' or kind == 'seize'))
  end

  if reindex or unindex then list(DUE, 'd', key, time) end
  if evicts and (head == NONE or ends ~= oldEnds or stopped or indexed ~= oldIndexed) then
    -- A script that keeps no index may delete a key with only its own tickets.
    local beats = byte(head, FLAGS_AT) >= BEATS_BYTE or byte(tail, FLAGS_AT) >= BEATS_BYTE
    list(LIVE, 'l', key, beats and ends)
  end
end

-- remind tells the first waiter when to ask, unless it will ask in time by itself.
local function remind()
  local time = wakeAt()
  if byte(first, FLAGS_AT) < BEATS_BYTE then
    if time >= now + SOON_WITHOUT_BEATS then return end
  elseif time > now + SOON then
    -- Waiters are in order of age, so the last that was let in often spares a read.
    if lastSince and now - lastSince < NEW_WAITER then return end
    if time == NEVER or now - sub(get(first), SINCE_AT, SINCE_END) < NEW_WAITER then return end
  end
  send(key, first, true, format('w%s%013d%s', first, time, WAITING))
end

return function(atKey, lone, kind, op, ms, text)
  if spent > 2 * BUDGET then return {AGAIN, sub(op, AFTER_AT, AFTER_END)} end
  limit = max(BUDGET, spent + ALLOWANCE)
  key, changed = atKey, {}
  me = kind == 'evict' and NONE or sub(op, 1, TICKET_LEN)
  granted, letters = nil, nil
  blockedUntil, lastSince = nil, nil
  unsettled = false

  local floor = #op > KNOWN_END and tonumber(sub(op, FLOOR_AT, FLOOR_END)) or 0
  if not markKey and (kind == 'try' or kind == 'seize' or kind == 'upgrade' or floor >= micros) then
    error('MIGRATING', 0)
  end
  read(lone, kind == 'inspect')
  if kind == 'inspect' then return rare().inspect(op) end
  if not calm then group() end
  if markKey and floor > issued then raiseMark(floor) end
  local oldFirst, oldDue = first, due

  local asks = mine and sub(mine, NUMBER_AT, NUMBER_END) == WAITING
  if asks then set(me, mine, EXPIRY_AT, EXPIRY_END, waitersExpiry(me)) end
  local expired = due <= now or cursor ~= ''
  if expired then rare().expire() end
  -- Under a live exclusive holder nobody fits.
  if expired or asks or kind == 'settle' or (kind ~= 'release' and (used == 0 or mode ~= 'x' or mix ~= '-')) then
    promote()
  end

  local firstBefore, usedBefore = first, used
  local status, detail = apply(kind, op, ms, text)
  if status == BUSY and unsettled then status, detail = AGAIN, nil end
  if status ~= QUEUED and (kind ~= 'renew' and kind ~= 'acquire' or first ~= firstBefore or used ~= usedBefore) then
    promote()
  elseif first ~= tail and not blockedUntil and (mode ~= 'x' or #mix > 1) then
    blockedUntil = now + WAIT_TTL
  end
  if #op > AFTER_END and (status == HELD or status == QUEUED) then
    local note = sub(op, AFTER_END + 1)
    if sortsAfter(note, get('n' .. me) or '') then changed['n' .. me], folds = note, false end
  end

  local reply = answer(status, detail)
  write(lone, kind)
  local told = (status == HELD or status == QUEUED) and me
  announce(told, kind == 'release' and sub(text, 2) or '')
  if first ~= NONE and first ~= told and (first ~= oldFirst or due < oldDue or (not markKey and not told)) then
    remind()
  end
  return unsettled and status ~= AGAIN and {MORE, reply} or reply
end

-- A short cut for the steps of a hot key: to queue behind an exclusive holder or find
-- it busy, to ask from the queue, to renew, and to hand over to an exclusive waiter that
-- listens. The general code would do the same, but building it takes longer than these
-- steps do.

-- mayBeRevived reports whether a holder's grant came before the group's last pause.
local function mayBeRevived(number)
  local granted = number / 1000
  if granted >= now - LATELY then return false end
  local pauseFrom = match(redis.pcall('ZRANGEBYSCORE', stateKey, '0', '0')[1] or '', '^%d+ (%d+)')
  return not pauseFrom or granted < pauseFrom + 0
end

-- neighbours returns the id and ticket that a new waiter follows, and then those that it
-- goes ahead of. It returns nothing if that place is far from the back.
local function neighbours(key, head, tail, id, rank)
  local prev, next, behind = tail, NONE, nil
  for _ = 0, MAX_PASSED do
    local ahead = call('HGET', key, prev)
    if prev == head or not (rank and ranksAfter(sub(ahead, SINCE_AT, SINCE_END), prev, rank, id)) then
      return prev, ahead, next, behind
    end
    next, behind = prev, ahead
    prev = sub(ahead, PREV_AT, PREV_END)
  end
end

-- onHotKey returns nothing, and has changed nothing, unless the lock has one exclusive
-- holder, and everybody involved beats and has no owner.
local function onHotKey(key, lone, kind, op, ms, text)
  local since = kind == 'acquire' and match(text, PLAIN)
  local queues, leaves = since, kind == 'release' and ms == 0
  local tries = kind == 'try' and match(text, PLAIN)
  if not (queues or leaves or tries or kind == 'renew') or byte(op, FLAGS_AT) < BEATS_BYTE then return end
  local rank = queues and #since == SINCE_LEN and since
  local noted = #op > AFTER_END and not leaves
  if #op > KNOWN_END then -- it may have a note, or with a rank a hint
    if sub(op, FLOOR_AT, OP_SINCE_END) ~= NO_FLOOR_OR_SINCE then return end
    if not rank and sub(op, AFTER_AT, AFTER_END) ~= NONE then return end
  end

  local id = sub(op, 1, TICKET_LEN)
  local head, first, tail, due, oldEnds, indexed, waiting
  local r, holder -- the operation's ticket, and the holder's once it has been read
  if lone then
    if not (queues or tries or noted) or not match(lone, PLAIN, LONE_REQUEST_AT) then return end
    head = sub(lone, 1, TICKET_LEN)
    first, tail = NONE, head
    holder, due = unfold(key, lone)
    oldEnds, indexed, waiting = due, 0, 0
    r = id == head and holder
  else
    local fields = call('HMGET', key, '#', id)
    local header = fields[1] or ''
    due, oldEnds, indexed, waiting = match(header, '^x(%d+) (%d+) 1 0 0 (%d+) 1 (%d+) [01] %- $', MODE_AT)
    if not due then return end
    head, first = sub(header, HEAD_AT, HEAD_END), sub(header, FIRST_AT, FIRST_END)
    tail, r = sub(header, TAIL_AT, TAIL_END), fields[2]
    due, oldEnds = due + 0, oldEnds + 0
    indexed, waiting = indexed + 0, waiting + 0
  end
  if due <= now or byte(head, FLAGS_AT) < BEATS_BYTE or (leaves and id ~= head) then return end
  if queues or tries then
    if r then return end
  elseif not (r and byte(r, KEPT_AT) == ZERO_BYTE and match(r, PLAIN, REQUEST_AT)) then
    return
  end

  local reply, writes, grant, want
  if tries then
    holder = holder or call('HGET', key, head)
    return not isKeen(head) and not mayBeRevived(sub(holder, NUMBER_AT, NUMBER_END)) and {BUSY}
  elseif id ~= head then
    local asked = format('%013d', now + ASLEEP)
    if queues then
      local prev, ahead, next, behind = head, holder, NONE, nil
      if not lone then prev, ahead, next, behind = neighbours(key, head, tail, id, rank) end
      if not prev then return end
      r = prev .. next .. asked .. WAITING .. '0' .. (rank or format('%013d', now)) .. format('%012d', ms) .. text
      writes = {'#', '', id, r, prev, sub(ahead, 1, PREV_END) .. id .. sub(ahead, NEXT_END + 1)}
      if behind then writes[7], writes[8] = next, id .. sub(behind, NEXT_AT) else tail = id end
      if prev == head then first, holder = id, ahead end
      waiting = waiting + 1
    else
      writes = {'#', '', id, sub(r, 1, EXPIRY_AT - 1) .. asked .. sub(r, EXPIRY_END + 1)}
    end
    local leads, tells = first == id, queues and isKeen(head)
    local traced = match(r, TRACE, REQUEST_AT)
    holder = holder or (leads or tells or traced) and call('HGET', key, head)
    if leads and mayBeRevived(sub(holder, NUMBER_AT, NUMBER_END)) then return end
    if tells and byte(holder, KEPT_AT) == ZERO_BYTE then want = wantOf(head, holder, id, r) end
    reply = {QUEUED, now, leads and due - now or 0, leads and 1 or waiting}
    if traced then
      local note = not lone and call('HGET', key, 'n' .. head) or ''
      reply = {QUEUED, now, reply[3], reply[4], 0, match(holder, TRACE, REQUEST_AT) or '', note}
    end
  elseif not leaves then
    due = max(sub(r, EXPIRY_AT, EXPIRY_END) + 0, now + ms)
    writes = {'#', '', id, sub(r, 1, EXPIRY_AT - 1) .. format('%013d', due) .. sub(r, EXPIRY_END + 1)}
    reply = {HELD, sub(r, NUMBER_AT, NUMBER_END) + 0, due - now}
    if first ~= NONE and isKeen(id) then
      reply = {HELD, reply[2], reply[3], 1, 0, wantOf(id, r, first, call('HGET', key, first))}
    end
  elseif first == NONE then
    call('DEL', key)
    if indexed > 0 then list(DUE, 'd', key) end
    if evicts then list(LIVE, 'l', key) end
    return 0
  else
    r = call('HGET', key, first)
    if byte(first, FLAGS_AT) < BEATS_BYTE or not match(r, PLAIN, REQUEST_AT) then return end
    if silentFor(first, r, WAIT_TTL) <= now or not calm or not listens(key, first) then return end
    raiseMark(max(micros, issued + 1))
    due = now + max(tonumber(sub(r, TTL_AT, TTL_END)), 1) -- miniredis would coerce its zeros to octal
    grant = format('%013d', due) .. newMark
    writes = {'#', '', first, sub(r, 1, EXPIRY_AT - 1) .. grant .. sub(r, NUMBER_END + 1)}
    head, first = first, sub(r, NEXT_AT, NEXT_END)
    want = first ~= NONE and isKeen(head) and wantOf(head, r, first, call('HGET', key, first)) or WANT_NONE
    reply, waiting = 0, max(waiting - 1, 0)
  end

  if noted then
    local note = sub(op, AFTER_END + 1)
    if queues or lone or sortsAfter(note, call('HGET', key, 'n' .. id) or '') then
      writes[#writes + 1] = 'n' .. id
      writes[#writes + 1] = note
    end
  end
  local ends = keyExpiry(oldEnds, due, first ~= NONE and due)
  local reindex = first ~= NONE and (indexed == 0 or due < indexed)
  local numbers = format('x%d %d 1 0 0 %d 1 %d ', due, ends, reindex and due or indexed, waiting)
  writes[2] = head .. first .. tail .. numbers .. (isKeen(head) and '1 - ' or '0 - ')
  -- HDEL and PEXPIRE come first, since a full server allows them and all that follows.
  if leaves then call('HDEL', key, id, 'n' .. id) end
  local extends = lone or ends ~= oldEnds or kind == 'renew'
  local adds = lone or queues
  if extends and not adds then call('PEXPIRE', key, format('%d', ends - now)) end
  if lone then replaceLone(key, lone, oldEnds, writes) else call('HSET', key, unpack(writes)) end
  if extends and adds then call('PEXPIRE', key, format('%d', ends - now)) end
  if reindex then list(DUE, 'd', key, due) end
  if evicts and ends ~= oldEnds then list(LIVE, 'l', key, ends) end

  if grant then
    send(key, head, true, 'G' .. head .. grant .. format('%d', want) .. sub(text, 2))
    if first ~= NONE and (due <= now + SOON or now - sub(r, SINCE_AT, SINCE_END) >= NEW_WAITER) then
      send(key, first, true, format('w%s%013d%s', first, due, WAITING))
    end
  elseif want and want ~= WANT_NONE then
    send(key, head, false, 'W' .. head .. sub(holder, EXPIRY_AT, NUMBER_END) .. want)
  end
  return reply
end

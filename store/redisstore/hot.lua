-- A short cut for the steps of a hot key: to queue last behind an exclusive holder, to
-- ask from the queue, to renew, and to hand over to an exclusive waiter that listens.
-- The general code would do the same, but building it takes longer than these steps do.

-- mayBeRevived reports whether a holder was granted before the group's last pause.
local function mayBeRevived(holder)
  local granted = sub(holder, NUMBER_AT, NUMBER_END) / 1000
  if granted >= now - LATELY then return false end
  local pauseFrom = match(redis.pcall('ZRANGEBYSCORE', stateKey, '0', '0')[1] or '', '^%d+ (%d+)')
  return not pauseFrom or granted < pauseFrom + 0
end

-- onHotKey returns nothing, and has changed nothing, unless the lock is a hash with
-- one exclusive holder, and everybody involved beats and has no owner.
local function onHotKey(key, kind, op, ms, text)
  local since = kind == 'acquire' and match(text, PLAIN)
  local queues, leaves = since, kind == 'release' and ms == 0
  if not (queues or leaves or kind == 'renew') or byte(op, FLAGS_AT) < BEATS_BYTE then return end
  local ranked = queues and #since == SINCE_LEN
  if #op > KNOWN_END then -- it may have a note, or with a rank a hint
    if sub(op, FLOOR_AT, OP_SINCE_END) ~= NO_FLOOR_OR_SINCE then return end
    if not ranked and sub(op, AFTER_AT, AFTER_END) ~= NONE then return end
  end
  local id = sub(op, 1, TICKET_LEN)
  local fields = call('HMGET', key, '#', id)
  local header, r = fields[1] or '', fields[2]
  local due, oldEnds, indexed, waiting = match(header, '^x(%d+) (%d+) 1 0 0 (%d+) 1 (%d+) [01] %- $', MODE_AT)
  if not due or due + 0 <= now then return end
  local head, first = sub(header, HEAD_AT, HEAD_END), sub(header, FIRST_AT, FIRST_END)
  local tail = sub(header, TAIL_AT, TAIL_END)
  if byte(head, FLAGS_AT) < BEATS_BYTE or (queues and r) or (leaves and id ~= head) then return end
  if not queues and not (r and byte(r, KEPT_AT) == ZERO_BYTE and match(r, PLAIN, REQUEST_AT)) then return end
  due, oldEnds = due + 0, oldEnds + 0
  indexed, waiting = indexed + 0, waiting + 0

  local reply, writes, grant, holder, want
  if id ~= head then
    local next = first == id or first == NONE
    local traced = match(r or text, TRACE, r and REQUEST_AT or 1)
    fields = (traced or next or isKeen(head)) and call('HMGET', key, tail, head, 'n' .. head) or {call('HGET', key, tail)}
    local last = fields[1]
    holder = fields[2]
    if next and mayBeRevived(holder) then return end
    if queues then
      since = ranked and since or format('%013d', now)
      if ranked and not next and ranksAfter(sub(last, SINCE_AT, SINCE_END), tail, since, id) then return end
      r = format('%s%s%013d%s0%s%012d', tail, NONE, now + ASLEEP, WAITING, since, ms) .. text
      writes = {'#', '', id, r, tail, sub(last, 1, PREV_END) .. id .. sub(last, NEXT_END + 1)}
      if holder and byte(holder, KEPT_AT) == ZERO_BYTE then want = wantOf(head, holder, id, r) end
      if next then first = id end
      tail, waiting = id, waiting + 1
    else
      writes = {'#', '', id, sub(r, 1, EXPIRY_AT - 1) .. format('%013d', now + ASLEEP) .. sub(r, EXPIRY_END + 1)}
    end
    reply = {QUEUED, now, next and due - now or 0, next and 1 or waiting}
    if traced then reply = {QUEUED, now, reply[3], reply[4], 0, match(holder, TRACE, REQUEST_AT) or '', fields[3] or ''} end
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

  if #op > AFTER_END and not leaves then
    local note = sub(op, AFTER_END + 1)
    if queues or sortsAfter(note, call('HGET', key, 'n' .. id) or '') then
      writes[#writes + 1] = 'n' .. id
      writes[#writes + 1] = note
    end
  end
  local ends = keyExpiry(oldEnds, due, first ~= NONE and due)
  local reindex = first ~= NONE and (indexed == 0 or due < indexed)
  writes[2] = format('%s%s%sx%d %d 1 0 0 %d 1 %d %s - ', head, first, tail, due, ends,
    reindex and due or indexed, waiting, isKeen(head) and '1' or '0')
  -- HDEL and PEXPIRE come first, since a full server allows them and all that follows.
  if leaves then call('HDEL', key, id, 'n' .. id) end
  local extends = ends ~= oldEnds or kind == 'renew'
  if extends and not queues then call('PEXPIRE', key, format('%d', ends - now)) end
  call('HSET', key, unpack(writes))
  if extends and queues then call('PEXPIRE', key, format('%d', ends - now)) end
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

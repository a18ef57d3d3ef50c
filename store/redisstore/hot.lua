-- A short cut for the steps of a hot key: to queue behind an exclusive holder, to
-- hand over to an exclusive waiter that listens, and to renew. The general code
-- would do the same, but building it takes longer than these steps do.

-- onHotKey returns nothing, and has changed nothing, unless the lock is a hash with
-- one exclusive holder, and nobody involved has an owner, lingers or is joint.
local function onHotKey(key, kind, op, ms, text)
  local queues = kind == 'acquire' and match(text, PLAIN)
  local leaves = kind == 'release' and ms == 0
  if not (queues or leaves or kind == 'renew') or #op > KNOWN_END or byte(op, FLAGS_AT) ~= BEATS_BYTE then return end
  local id = sub(op, 1, TICKET_LEN)
  local fields = call('HMGET', key, '#', id)
  local header, r = fields[1] or '', fields[2]
  local due, oldEnds, indexed, waiting = match(header, '^x(%d+) (%d+) 1 0 0 (%d+) 1 (%d+) 0 %- $', MODE_AT)
  if not due or tonumber(due) <= now then return end
  local head, first = sub(header, HEAD_AT, HEAD_END), sub(header, FIRST_AT, FIRST_END)
  local tail = sub(header, TAIL_AT, TAIL_END)
  if byte(head, FLAGS_AT) ~= BEATS_BYTE or (queues and r) then return end
  if not queues and (id ~= head or byte(r, KEPT_AT) ~= ZERO_BYTE or not match(r, PLAIN, REQUEST_AT)) then return end
  due, oldEnds = tonumber(due), tonumber(oldEnds)
  indexed, waiting = tonumber(indexed), tonumber(waiting)

  local reply, writes, grant
  if queues then
    local last = call('HGET', key, tail)
    if first == NONE and tonumber(sub(last, NUMBER_AT, NUMBER_END)) < micros - LATELY * 1000 then return end
    local ticket = format('%s%s%013d%s0%013d%012d', tail, NONE, now + ASLEEP, WAITING, now, ms) .. text
    writes = {'#', '', id, ticket, tail, sub(last, 1, PREV_END) .. id .. sub(last, NEXT_END + 1)}
    reply = {QUEUED, now, first == NONE and due - now or 0, 1 + waiting}
    if match(text, TRACE) then
      local holder = call('HMGET', key, head, 'n' .. head)
      reply = {QUEUED, now, reply[3], reply[4], 0, match(holder[1], TRACE, REQUEST_AT) or '', holder[2] or ''}
    end
    if first == NONE then first = id end
    tail, waiting = id, waiting + 1
  elseif not leaves then
    due = max(tonumber(sub(r, EXPIRY_AT, EXPIRY_END)), now + ms)
    writes = {'#', '', id, sub(r, 1, EXPIRY_AT - 1) .. format('%013d', due) .. sub(r, EXPIRY_END + 1)}
    reply = {HELD, tonumber(sub(r, NUMBER_AT, NUMBER_END)), due - now}
  elseif first == NONE then
    call('DEL', key)
    if indexed > 0 then list(DUE, 'd', key) end
    if evicts then list(LIVE, 'l', key) end
    return 0
  else
    r = call('HGET', key, first)
    if byte(first, FLAGS_AT) ~= BEATS_BYTE or not match(r, PLAIN, REQUEST_AT) then return end
    if silentFor(first, r, WAIT_TTL) <= now or not calm or not listens(key, first) then return end
    raiseMark(max(micros, issued + 1))
    due = now + max(tonumber(sub(r, TTL_AT, TTL_END)), 1)
    grant = format('%013d', due) .. newMark
    writes = {'#', '', first, sub(r, 1, EXPIRY_AT - 1) .. grant .. sub(r, NUMBER_END + 1)}
    head, first = first, sub(r, NEXT_AT, NEXT_END)
    reply, waiting = 0, max(waiting - 1, 0)
  end

  local ends = keyExpiry(oldEnds, due, first ~= NONE and due)
  local reindex = first ~= NONE and (indexed == 0 or due < indexed)
  writes[2] = format('%s%s%sx%d %d 1 0 0 %d 1 %d 0 - ', head, first, tail, due, ends, reindex and due or indexed, waiting)
  -- HDEL and PEXPIRE come first, since a full server allows them and all that follows.
  if leaves then call('HDEL', key, id, 'n' .. id) end
  local extends = ends ~= oldEnds or kind == 'renew'
  if extends and not queues then call('PEXPIRE', key, format('%d', ends - now)) end
  call('HSET', key, unpack(writes))
  if extends and queues then call('PEXPIRE', key, format('%d', ends - now)) end
  if reindex then list(DUE, 'd', key, due) end
  if evicts and ends ~= oldEnds then list(LIVE, 'l', key, ends) end

  if grant then
    send(key, head, true, 'G' .. head .. grant .. '0' .. sub(text, 2))
    if first ~= NONE and (due <= now + SOON or now - sub(r, SINCE_AT, SINCE_END) >= RECENT) then
      send(key, first, true, format('w%s%013d%s', first, due, WAITING))
    end
  end
  return reply
end

-- How tickets rank, and what a holder must be told of a waiter.

-- sortsAfter compares bytes. Lua's own comparison follows the server's locale.
local function sortsAfter(a, b)
  if a == b then return false end
  local at = 1
  while at <= SORTED_BYTES and byte(a, at) == byte(b, at) do at = at + 1 end
  return (byte(a, at) or -1) > (byte(b, at) or -1)
end

-- ranksAfter compares two tickets by the digits of their Since, and then by id.
local function ranksAfter(since, id, otherSince, other)
  if since ~= otherSince then return since > otherSince end
  return sortsAfter(id, other)
end

-- isKeen reports whether a ticket lingers or is joint.
local function isKeen(id)
  local flags = byte(id, FLAGS_AT) - FLAGS_BYTE
  return flags > 0 and flags % ORDERED > 0
end

local function has(id, flag)
  local flags = byte(id, FLAGS_AT) - FLAGS_BYTE
  return flags > 0 and flags % (2 * flag) >= flag
end

-- wantOf is Flags.WantedBy, for the ids and tickets of a holder and a waiter.
local function wantOf(id, r, waiter, w)
  if has(id, JOINT) then
    if ranksAfter(sub(r, SINCE_AT, SINCE_END), id, sub(w, SINCE_AT, SINCE_END), waiter) then return WANT_OLDER end
    if has(waiter, ORDERED) then return WANT_ORDERED end
    if not has(waiter, JOINT) then return WANT_PLAIN end
  end
  return has(id, LINGERS) and WANT_ANY or WANT_NONE
end
